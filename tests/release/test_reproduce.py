"""`make reproduce`: its commands are ones that we take, and it goes on after a failure."""

import importlib.util
import re
import shutil

import pytest
from support import REPO, folder_of

from benchmarks import reproduce, students
from stillhouse.launch.sweeps import find_explorer


@pytest.mark.parametrize("step", reproduce.STEPS)
def test_every_command_is_one_that_we_take(step, home):
    if step == "rings":
        shutil.copytree(REPO / "examples" / "home", home, dirs_exist_ok=True)
    signatures = set()
    for words in map(reproduce.words_of, reproduce.STEPS[step]):
        if "dora" in words:
            assert {*re.findall(r"//sig/(\w+)", " ".join(words))} <= signatures
            signatures.add(folder_of(*words[words.index("run") + 1 :]).name)
        elif words[1] == "grid":
            find_explorer(words[2])
        elif "-m" in words:
            module, *tables = words[words.index("-m") + 1 :]
            assert importlib.util.find_spec(module) and {*tables} <= students.TABLES.keys()


def test_it_goes_on_from_the_command_that_was_killed(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    first = "sh -c 'echo ran >> count; echo a figure'"
    second = "sh -c 'test -e mended || kill -9 $$; echo another'"
    monkeypatch.setattr(reproduce, "STEPS", {"one": [first], "two": [second]})
    with pytest.raises(SystemExit, match="The step two failed"):
        reproduce.main([])
    (tmp_path / "mended").touch()
    capsys.readouterr()
    reproduce.main([])
    shown = [line for line in capsys.readouterr().out.splitlines() if line[:1] not in "$"]
    assert shown == ["a figure", "another"] and (tmp_path / "count").read_text() == "ran\n"
