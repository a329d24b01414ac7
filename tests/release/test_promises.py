"""What users have written, and what they have stored, goes on working."""

import json
import tarfile

import pytest
from stored.opening import RUN, opened
from support import REPO, logged, train
from surface import PINNED, each_part, surface

from stillhouse.reports.runs import Run

SAMPLES = sorted((REPO / "tests" / "stored").glob("v*/*.tar.xz"))


def test_the_public_surface_is_the_pinned_one():
    now, pinned = each_part(surface()), each_part(PINNED.read_text().splitlines())
    assert not pinned - now, "Users rely on these."
    assert not now - pinned, "To offer these for good, run `python tests/surface.py`."


def unpacked(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder)
    return folder / archive.name.removesuffix(".tar.xz")


@pytest.mark.parametrize("archive", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_sample_gives_what_it_gave(archive, tmp_path):
    folder = unpacked(archive, tmp_path)
    expected = json.loads(archive.with_name("expected.json").read_text())[folder.name]
    assert opened(folder) == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("archive", [path for path in SAMPLES if path.name == "run.tar.xz"])
def test_a_stored_run_trains_on_and_has_a_report(archive, tmp_path):
    old, longer = unpacked(archive, tmp_path), [*RUN, "optim.max_updates=4"]
    extended, whole = train(*longer, f"resume_from={old}"), train(*longer)
    assert [row["loss"] for row in logged(extended)] == pytest.approx(
        [row["loss"] for row in logged(whole)], rel=1e-4
    )
    run = Run.at(old)
    assert run.step == 2 and run.scores["fd"] > 0 and run.metadata.costs["model"].each_s > 0
