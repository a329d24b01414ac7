"""examples/home adds a solver, a network and a data set, and gets the rest with no more code."""

import ast
import shutil

import pytest
import torch
from commands import STILLHOUSE
from homes import BRIEF, reflow
from PIL import Image
from support import (
    REPO,
    SHORT,
    assert_close_losses,
    assert_identical,
    assert_same_run,
    card,
    folder_of,
    train,
    weights,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cli import app
from stillhouse.config.compose import compose
from stillhouse.launch.snapshot import snapshot
from stillhouse.planning.forecast import Forecast


@pytest.fixture
def rings_teacher(example, finished):
    return finished(*BRIEF)


def on_a_ring(points):
    """The share of points within 0.15 of each ring, and of those the least in any quadrant."""
    near = (points.norm(dim=1, keepdim=True) - torch.tensor([1.0, 2.0])).abs() < 0.15
    quadrants = (points[near.any(dim=1)] > 0).long() @ torch.tensor([1, 2])
    return near.float().mean(dim=0), quadrants.bincount(minlength=4).min() / len(points)


def test_the_example_imports_only_the_api():
    for path in (REPO / "examples" / "home" / "plugins").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        assert [line for line in imports if "stillhouse" in line] == ["from stillhouse import api"]


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["reflow", "dmd"])
def test_one_step_of_the_student_is_far_better_than_one_of_its_teacher(example, solver):
    student = train(f"solver={solver}", "model=mlp", "dset=rings")
    teacher = folder_of("model=mlp", "dset=rings")  # which the student has trained
    hurried = on_a_ring(stillhouse.load(teacher).generate(2000, steps=1))[0]
    shares, quadrant = on_a_ring(stillhouse.load(student).generate(2000))
    assert hurried.sum() < 0.05 and shares.sum() > 0.75 and shares.min() > 0.3 and quadrant > 0.15
    scores = card(student)["scores"]["evaluate"]
    assert scores["chamfer"] < scores["undistilled/chamfer"] / 10


def test_reflow_resumes_bit_for_bit(rings_teacher, finished):
    whole = finished(*(argv := reflow(rings_teacher)))
    shutil.copytree(whole, run := folder_of(*argv))
    shutil.rmtree(run / "checkpoints" / "step_10")
    for name in (".done", "model_card.yaml", "history.json"):
        (run / name).unlink()
    assert_same_run(train(*argv), whole)
    assert "Resumed from step 5" in (run / "solver.log.0").read_text()


def test_reflow_runs_sharded(rings_teacher, finished, train_on):
    layout = ["fsdp.use=true", "activation_checkpointing=true", "optim.accumulate=2"]
    sharded = train_on(2, *reflow(rings_teacher, *layout))
    assert_close_losses(sharded, finished(*reflow(rings_teacher)))
    assert stillhouse.load(sharded).generate(3).shape == (3, 2)


@pytest.mark.slow
def test_loader_workers_find_a_plug_ins_dataset(example, finished):
    assert_same_run(train(*BRIEF, "dataset.num_workers=1"), finished(*BRIEF))


def test_plug_ins_and_built_in_parts_mix(example, teacher, rings_teacher):
    on_digits = train(*SHORT, "model=mlp", "sampler.guidance=2")
    assert stillhouse.load(on_digits).generate(["3", "7"]).shape == (2, 1, 8, 8)
    on_a_dit = train("solver=reflow", *SHORT[:-1], f"teacher={teacher}", "reflow.teacher_steps=2")
    assert card(on_a_dit)["plugins"] == {"solver": "reflow.py"}
    for solver in ("dmd", "consistency", "meanflow"):
        run = train(f"solver={solver}", *BRIEF, f"teacher={rings_teacher}", "lora.rank=2")
        assert card(run)["plugins"] == {"family": "mlp.py", "data": "rings.py"}
        assert stillhouse.load(run).generate(4).isfinite().all()


def test_a_fresh_network_keeps_its_own_initialisation_and_buffers(example):
    first, again, other = (
        weights(train(*BRIEF, "optim.lr=0", "optim.max_updates=1", *more))
        for more in ([], ["model.depth=3", "dataset.batch_size=8"], ["seed=1"])
    )
    assert_identical(first, again)
    assert first["frequencies"].tolist() == [1, 2, 4, 8]
    assert not first["head.weight"].equal(other["head.weight"])
    assert first["head.weight"].abs().max() == pytest.approx(48**-0.5, rel=0.1)  # nn.Linear's


def test_the_commands_serve_a_plug_in(rings_teacher, finished, tmp_path):
    run = finished(*reflow(rings_teacher))
    for words in (
        ["sample", run, "--count", 50, "-o", tmp_path / "points.png"],
        ["export", run, tmp_path / "export"],
        ["report", run, rings_teacher, "-o", tmp_path / "both.html"],
    ):
        app(list(map(str, words)), standalone_mode=False)
    assert Image.open(tmp_path / "points.png").getextrema()[0] == 0
    assert_identical(*(stillhouse.load(ref).generate(5) for ref in (run, tmp_path / "export")))
    assert "mlp.py" in (tmp_path / "export" / "README.md").read_text()
    assert "chamfer" in (tmp_path / "both.html").read_text()
    assert "data:image" in (run / "report.html").read_text()


@pytest.mark.parametrize("teacher", ["auto", "a run"])
def test_a_plan_counts_a_plug_ins_work(rings_teacher, teacher):
    argv = reflow("auto" if teacher == "auto" else rings_teacher)
    plan, matrices = Forecast(compose(argv), 1), 27 * 48 + 3 * 2 * 48 * 96 + 48 * 2
    assert {role.parameters for role in plan.roles.values()} == {matrices + 48 + 3 * 144 + 2}
    assert list(plan.roles) == ["student", "teacher"]
    # Two passes of the teacher, and the student's with its backward, which costs two more.
    assert plan.flops == pytest.approx(16 * 2 * matrices * 5, rel=0.02)


def test_a_grid_trains_a_plug_ins_parent_first(example, start):
    (example / "config" / "dset" / "few.yaml").write_text(
        "defaults: [rings, _self_]\noptim: {updates_per_epoch: 2}\ndatasource: {points: 20}\n"
    )
    (example / "grids" / "mine.py").write_text(
        "from stillhouse.grids import Grid\n@Grid\ndef explorer(launcher):\n"
        "    launcher({'solver': 'reflow', 'dset': 'few', 'reflow.steps': 2})\n"
    )
    start(*STILLHOUSE, "grid", "mine", "--local").succeed()
    run = folder_of("solver=reflow", "dset=few", "reflow.steps=2")
    assert card(run)["parents"]["teacher"]["reference"] == f"//sig/{folder_of('dset=few').name}"


def test_a_queued_job_gets_a_copy_of_the_plug_ins(example):
    before = snapshot.__wrapped__()
    source = (example / "plugins" / "mlp.py").read_text()
    (example / "plugins" / "mlp.py").write_text(f"{source}# edited\n")
    assert (before / "home" / "plugins" / "mlp.py").read_text() == source
    assert snapshot.__wrapped__() != before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("reflow.step=2", "Did you mean 'reflow.steps'"),
        ("reflow.steps=0", "reflow.steps=0.*greater than or equal to 1"),
        ("model.widht=8", "Did you mean 'model.width'"),
        ("model.heads=2", "Unknown key 'model.heads'"),
        ("datasource.ring=3", "Did you mean 'datasource.rings'"),
        ("datasource.rings=many", "datasource.rings.*integer"),
        ("dmd.interval=2", "does not apply to solver=reflow"),
        ("solver=reflwo", "Did you mean 'reflow'"),
        ("datasource.train=.", "reads no folder"),
        ("model=dit/tiny", "A dit model does not make points"),
        ("vsa.sparsity=0.5", "not to a mlp model"),
        ("score.features=dinov2", "needs images"),
    ],
)
def test_a_plug_ins_keys_are_checked_like_ours(example, override, message, outputs):
    with pytest.raises(UserError, match=message):
        train("solver=reflow", "dset=rings", override)
    assert not list(outputs.rglob("step_*"))


def test_the_gan_term_names_what_a_network_lacks(rings_teacher):
    with pytest.raises(UserError, match="MLP has no feature_count"):
        train("solver=dmd", *BRIEF, f"teacher={rings_teacher}", "dmd.gan.weight=0.1")
