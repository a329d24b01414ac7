import shutil

import pytest
from support import REPO


@pytest.fixture
def example(home):
    """A copy of examples/home, as STILLHOUSE_HOME."""
    litter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPO / "examples" / "home", home, ignore=litter, dirs_exist_ok=True)
    return home
