"""A released Wan is sampled as WanPipeline samples it."""

import json
import shutil
import sys

import pytest
import torch
from diffusers import WanPipeline
from support import assert_same_run, card, folder_of, logged, train
from toys import exported_samples, with_scheduler

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.models import encoders
from stillhouse.sampling.samplers import FlowSampler

PROMPTS = ["a cat", "a  long &amp;amp; winding\nroad "]
ODD, FIXED = "a \uff43at\uff0c the \ufb01rst\uff01", "a cat, the first!"  # full widths, a ligature
SIZE = {"height": 16, "width": 32}


def stock_videos(folder, prompts, **settings):
    pipe = WanPipeline.from_pretrained(folder)
    pipe.set_progress_bar_config(disable=True)
    settings |= {"num_frames": 5, "num_inference_steps": 4, "output_type": "pt", **SIZE}
    return pipe(prompts, generator=torch.manual_seed(0), **settings).frames.transpose(1, 2) * 2 - 1


def our_videos(reference, prompts, **settings):
    return stillhouse.load(reference).generate(prompts, steps=4, frames=5, **SIZE, **settings)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_it_is_sampled_with_unipc_and_by_name_with_eulers_steps(wan):
    expected = stock_videos(wan, PROMPTS)
    assert_close(our_videos(wan, PROMPTS), expected)
    euler = stillhouse.create_model_card(wan, sampler={"method": "euler"})
    assert euler.build_sampler() == FlowSampler("euler", 50, 3.0, 5.0)
    assert (our_videos(euler, PROMPTS) - expected).abs().max() > 5e-3


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("UniPCMultistepScheduler", {"flow_shift": 12.0, "solver_order": 3}),
        ("FlowMatchEulerDiscreteScheduler", {"shift": 5.0}),
        ("FlowMatchEulerDiscreteScheduler", {"stochastic_sampling": True}),
        ("FlowMatchHeunDiscreteScheduler", {}),
        ("FlowMatchLCMScheduler", {}),
        ("DPMSolverMultistepScheduler", {}),
    ],
)
@pytest.mark.slow
def test_it_follows_another_scheduler(wan, tmp_path, name, changes):
    folder = with_scheduler(wan, tmp_path / "model", name, **changes)
    expected = stock_videos(folder, PROMPTS, negative_prompt=["dull"] * 2, guidance_scale=3)
    assert_close(our_videos(folder, PROMPTS, negative_prompt="dull", guidance=3), expected)


def test_an_export_keeps_the_scheduler_and_a_cards_shift(wan, tmp_path):
    sampler = {"steps": 3, "scheduler": {"flow_shift": 5.0}}
    named = stillhouse.create_model_card(wan, model_config={"size": [2, 2, 4]}, sampler=sampler)
    assert_close(*exported_samples(named, tmp_path / "out"))
    config = json.loads((tmp_path / "out/scheduler/scheduler_config.json").read_text())
    assert (config["_class_name"], config["flow_shift"]) == ("UniPCMultistepScheduler", 5)
    with pytest.raises(UserError, match=r"key of UniPCMultistepScheduler.*'shift'"):
        stillhouse.create_model_card(wan, sampler={"scheduler": {"shift": 5.0}})


def test_prompts_pass_through_ftfy_unless_a_card_is_from_before(wan, tmp_path):
    fixed = our_videos(wan, [ODD])
    assert_close(fixed, stock_videos(wan, [ODD]))
    assert torch.equal(fixed, our_videos(wan, [FIXED]))
    path = stillhouse.save_model_card(stillhouse.create_model_card(wan), tmp_path)
    path.write_text(path.read_text().replace("fix_prompts: true\n", ""))
    assert not torch.equal(our_videos(path, [ODD]), fixed)


def test_a_missing_ftfy_is_told(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "ftfy", None)
    encoders._warn_of_no_ftfy.cache_clear()
    assert encoders._fixed(FIXED) == FIXED and not caplog.text
    assert encoders._fixed(ODD) == ODD and "ftfy is not installed" in caplog.text


@pytest.mark.slow
def test_a_run_that_began_before_ftfy_goes_on_without_it(wan, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text(f"{ODD}\n{ODD} too\n")
    argv = ["solver=ode_init", f"teacher={wan}", "dset=videos", f"datasource.train={prompts}"]
    argv += ["dataset.height=16", "dataset.width=16", "dataset.latent_frames=2", "device=cpu"]
    argv += ["dataset.batch_size=1", "causal.chunk_size=1", "ode_init.teacher_steps=2"]
    argv += ["optim.max_updates=4", "optim.updates_per_epoch=2", "logging.every=1"]
    argv += ["generate.every=null", "dataset.generate.num_samples=1"]
    whole, new = train(*argv, "fix_prompts=false"), train(*argv, "fix_prompts=true", "seed=1")
    assert card(new)["fix_prompts"] and "fix_prompts" not in card(whole)
    assert len(list(whole.parent.parent.glob("cache/trajectories_*"))) == 2
    run = shutil.copytree(whole, folder_of(*argv))
    record = json.loads((run / "run.json").read_text())
    del record["config"]["fix_prompts"]
    (run / "run.json").write_text(json.dumps(record))
    shutil.rmtree(step_folder(run, 4))
    (run / ".done").unlink()
    assert_same_run(train(*argv), whole)
    assert len(logged(run)) == 4 and "fix_prompts" not in card(run)


def test_a_lone_high_noise_expert_is_not_a_whole_model(wan, tmp_path, caplog):
    folder = shutil.copytree(wan, tmp_path / "expert")
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"boundary_ratio": 0.875}))
    stillhouse.create_model_card(folder)
    assert "high-noise expert alone, which is not a whole model" in caplog.text
    with pytest.raises(UserError, match=r"not a whole model.*0\.875"):
        our_videos(folder, PROMPTS)
