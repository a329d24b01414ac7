"""Students of Wan from MeanFlow, sCM and rCM sample in stock diffusers as they do here."""

import json

import pytest
import torch
from support import assert_identical
from toys import exported_samples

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
