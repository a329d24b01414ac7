"""The parent package of the modules in `$STILLHOUSE_HOME/plugins`."""

import sys

from .plugins import HomeFinder

__path__: list[str] = []
sys.meta_path.append(HomeFinder())
