"""MeanFlow, sCM and rCM on each kind of Wan, and their exports in stock diffusers."""

import json

import pytest
import torch
from support import assert_identical, logged, train
from toys import exported_samples, picture

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.exporting.folder import export_adapter

BRIEF = [
    *("dset=dummy", "recipe=none", "device=cpu", "dataset.batch_size=2", "optim.max_updates=2"),
    *("dataset.height=16", "dataset.width=32", "dataset.latent_frames=2", "optim.lr=3e-2"),
    *("compare.teacher_steps=1", "dataset.generate.num_samples=1", "score.features=null"),
]


def brief(solver, wan):
    return [f"solver={solver}", f"teacher={wan}", f"{solver}.steps=[1000,700]", *BRIEF]


@pytest.mark.parametrize(
    ("solver", "extra", "pipeline"),
    [
        ("meanflow", "meanflow.instant=0", "AnyFlowPipeline"),
        ("meanflow", "meanflow.instant=0 lora.rank=2 lora.alpha=32", "AnyFlowPipeline"),
        ("scm", "autocast=true", "WanPipeline"),
        ("rcm", "lora.rank=2", "WanPipeline"),
    ],
)
@pytest.mark.slow_except(extra=["meanflow.instant=0"])
def test_the_stock_pipeline_gives_our_samples(wan, finished, tmp_path, solver, extra, pipeline):
    run, out = finished(*brief(solver, wan), *extra.split()), tmp_path / "my export"
    theirs, ours = exported_samples(run, out)
    assert json.loads((out / "model_index.json").read_text())["_class_name"] == pipeline
    assert_identical(ours, (model := stillhouse.load(run)).generate(["a red apple"]))
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=0)
    if solver == "meanflow":  # the second time matters to these samples
        model.model.interval_proj.weight.data.zero_()
        assert (model.generate(["a red apple"]) - ours).abs().max() > 1e-3


@pytest.mark.slow
def test_a_flow_maps_adapter_is_not_exported_alone(wan, finished, tmp_path):
    run = finished(*brief("meanflow", wan), "meanflow.instant=0", "lora.rank=2", "lora.alpha=32")
    with pytest.raises(UserError, match="No stock pipeline loads an adapter"):
        export_adapter(resolve(run), tmp_path / "out")


def on_clips(solver, teacher, clips):
    argv = [each for each in brief(solver, teacher) if not each.startswith(("dset", "dataset."))]
    argv += ["dataset.batch_size=2", "dataset.generate.num_samples=1", "score.held_out=false"]
    return [*argv, "dset=videos", f"datasource.train={clips}", "logging.every=1"]


@pytest.mark.parametrize(("solver", "kind"), [("meanflow", "wan22-ti2v"), ("rcm", "wan21-i2v")])
@pytest.mark.slow
def test_the_derivative_passes_through_a_model_of_first_frames(release, encoded, solver, kind):
    argv = on_clips(solver, release(kind), encoded(kind))
    argv += ["meanflow.instant=0", "meanflow.power=0"] * (solver == "meanflow")
    exact, near = train(*argv), train(*argv, f"{solver}.finite_difference=1e-4")
    assert logged(exact)[0]["grad_norm"] == pytest.approx(logged(near)[0]["grad_norm"], rel=0.02)
    assert stillhouse.load(exact).generate(["a cat"], image=picture()).isfinite().all()


@pytest.mark.slow
def test_a_sparse_student_takes_finite_differences(wan, caplog):
    run = train(*brief("meanflow", wan), "vsa.sparsity=0.5")
    assert "meanflow.finite_difference is 0.005" in caplog.text
    assert stillhouse.load(run).generate(["a cat"]).isfinite().all()


@pytest.mark.parametrize("solver", ["meanflow", "scm", "rcm"])
@pytest.mark.slow
def test_two_experts_are_refused(release, encoded, solver):
    with pytest.raises(UserError, match=f"solver={solver} cannot train a model of two experts"):
        train(*on_clips(solver, release("wan22-t2v"), encoded("wan22-t2v")))


@pytest.mark.parametrize("solver", ["meanflow", "scm", "rcm"])
@pytest.mark.slow
def test_the_moving_digits_recipe_runs(video_teacher, solver):
    sizes = [f"dataset.{split}.num_samples=8" for split in ("valid", "evaluate", "generate")]
    argv = [f"solver={solver}", "dset=moving_digits", f"teacher={video_teacher}", *sizes]
    [row] = logged(train(*argv, "optim.max_updates=1", "logging.every=1"))
    assert 0 < row["grad_norm"] < float("inf")
