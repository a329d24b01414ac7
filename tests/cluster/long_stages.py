"""A plug-in that makes one render or score of a run outlast any warning."""

import os

_PLUGIN = """
import os, pathlib, time
from stillhouse.engine import interrupts
from stillhouse.modalities.image import ImageEvaluator

def stuck(*arguments):
    pathlib.Path({marker!r}).touch()
    time.sleep(3600)

if os.getpid() != {tests} and not pathlib.Path({marker!r}).exists():
    interrupts._GRACE_S, ImageEvaluator.{method} = 0.1, stuck
"""


def stick_once(home, method):
    """Returns a file that appears once the run is stuck in the evaluator's `method`."""
    (home / "plugins").mkdir()
    marker = home / "stuck"
    # The tests' own process loads the plug-in too, and would keep the patch for later tests.
    text = _PLUGIN.format(marker=str(marker), method=method, tests=os.getpid())
    (home / "plugins/stuck.py").write_text(text)
    return marker
