"""Without a checkout: in a new environment, from an unrelated folder, with the core alone."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import REPO, card

pytestmark = pytest.mark.xdist_group("installed")


def needed_by(name, found, extras=("",)):
    for need in map(Requirement, metadata.requires(name) or ()):
        wanted = not need.marker or any(need.marker.evaluate({"extra": each}) for each in extras)
        if wanted and (own := metadata.distribution(need.name)).name not in found:
            found[own.name] = own
            needed_by(need.name, found, ("", *need.extras))
    return found


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that git does not ignore, as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPO, text=True).split("\0"):
        if (REPO / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def installed(request, repository, tmp_path):
    """The core's dependencies are links to ours, which saves a gigabyte. pip checks them."""
    venv.create(folder := tmp_path / "environment")
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for each in needed_by("stillhouse", {}).values():
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(each.locate_file(top))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir"]
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(*pip, "wheel", *offline, "--no-deps", "-w", tmp_path, repository)
        (source,) = tmp_path.glob("*.whl")
    run(*pip, "install", *offline, source)
    return folder / "bin", request.param


@pytest.mark.slow_except(installed=["wheel"])
def test_the_main_job_runs_with_the_users_own_config_and_grid(installed, home, outputs, start):
    (programs, source), dora = (
        installed,
        [installed[0] / "python", "-m", "dora", "-P", "stillhouse"],
    )
    (home / "config" / "dset" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [debug, _self_]\noptim: {epochs: 1, updates_per_epoch: 7}\n"
    )
    (home / "grids" / "mine.py").write_text(
        "from stillhouse.grids import Grid\n"
        "explorer = Grid(lambda launcher: launcher(solver='dmd', dset='mine'))\n"
    )
    output = start(*dora, "run", "solver=dmd", "dset=mine", fresh=True).succeed()
    student = Path(output.split("Run:")[-1].strip())
    assert card(student)["step"] == 7 and "<img" in (student / "report.html").read_text()
    assert student.is_relative_to(outputs) and "WARNING" not in output
    if source == "wheel":
        start(programs / "stillhouse", "report", "--grid", "mine", "-o", "a.html").succeed()
        assert student.name in (outputs.parent / "a.html").read_text()
    lacking = start(*dora, "run", "solver=compression", fresh=True)
    assert lacking.wait() == 1 and "Traceback" not in lacking.output
    wanted = "stillhouse[audio]'" if source == "wheel" else "stillhouse[audio] @ git+file://"
    assert f"pip install '{wanted}" in lacking.output
