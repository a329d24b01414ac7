"""A time limit that strikes within one long render or score."""

import signal
import threading

import pytest
from commands import DORA
from long_stages import stick_once
from support import SHORT, assert_same_run, folder_of, train

from stillhouse.base.layout import saved_steps
from stillhouse.engine import interrupts
from stillhouse.engine.world import World


@pytest.mark.parametrize("method", ["preview", "scores"])
@pytest.mark.slow_except(method=["preview"])
def test_a_warning_ends_a_long_stage_and_loses_nothing(method, home, start, finished, monkeypatch):
    stuck, argv = stick_once(home, method), ["solver=flow", *SHORT, "optim.ema.start=3"]
    process = start(*DORA, "run", *argv)
    process.until(stuck.exists)
    process.signal_all(signal.SIGUSR2)
    assert process.wait() == 128 + signal.SIGUSR2, process.output
    assert saved_steps(folder_of(*argv)) == [10]
    monkeypatch.delenv("STILLHOUSE_HOME")
    assert_same_run(train(*argv), finished(*argv))


def test_the_limit_itself_ends_a_stage_but_not_before_the_save(monkeypatch):
    monkeypatch.setattr(interrupts, "_GRACE_S", 0)
    monkeypatch.setattr(interrupts, "_POLL_S", 0.001)
    own, left = interrupts.Interrupts(World(), time_left_s=1), threading.Event()
    answers, unanswered = [False, False, True], []
    own.leave_alone = lambda: (unanswered.append(len(answers)), left.set())
    with own.abandonable(lambda: bool(answers) and answers.pop(0)):
        assert left.wait(600)
    assert unanswered == [0]
