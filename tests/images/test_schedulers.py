"""A release is sampled as its own pipeline samples it, whatever its scheduler."""

import json
import shutil

import diffusers
import pytest
import torch
from support import assert_identical, card, train
from toys import exported_samples, stock_images, with_scheduler

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.pipelines.calls import Seeds
from stillhouse.sampling.samplers import FlowSampler

PROMPTS = ["a cat", "a long and winding road"]
CALLS = {  # what both sides are told, and what the stock pipeline needs besides
    "sd": ({"height": 16, "width": 24}, {}),
    "qwen": ({"height": 32, "width": 48}, {"negative_prompt": [" "] * 2}),
    "ddpm": ({}, {}),
}
FLOW = {"prediction_type": "flow_prediction", "use_flow_sigmas": True}


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    assert theirs.std() > 0.02


@pytest.mark.parametrize(
    ("kind", "name", "changes"),
    [
        ("sd", "LCMScheduler", {}),
        ("sd", "PNDMScheduler", {"skip_prk_steps": True}),
        ("sd", "EulerAncestralDiscreteScheduler", {}),
        ("sd", "DDIMScheduler", {"clip_sample": True, "steps_offset": 0}),  # which it corrects
        ("sd", "DDIMScheduler", {"set_alpha_to_one": False}),
        ("sd", "DDPMScheduler", {}),
        ("sd", "DEISMultistepScheduler", {}),
        ("sd", "DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
        ("sd", "DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
        ("sd", "DPMSolverSinglestepScheduler", {}),
        ("sd", "EulerDiscreteScheduler", {"timestep_spacing": "trailing"}),
        ("sd", "HeunDiscreteScheduler", {}),
        ("sd", "KDPM2AncestralDiscreteScheduler", {}),
        ("sd", "LMSDiscreteScheduler", {}),
        ("sd", "SASolverScheduler", {}),
        ("sd", "TCDScheduler", {}),
        ("sd", "UniPCMultistepScheduler", {}),
        ("sd_v", "EulerDiscreteScheduler", {"rescale_betas_zero_snr": True}),
        ("ddpm", "DDPMScheduler", {"clip_sample": True, "variance_type": "fixed_large"}),
        ("ddpm_v", "DDIMScheduler", {"clip_sample": True}),
        ("qwen", "FlowMatchEulerDiscreteScheduler", {"stochastic_sampling": True}),
        ("qwen", "UniPCMultistepScheduler", FLOW),
    ],
)
@pytest.mark.slow_except(name=["LCMScheduler", "EulerAncestralDiscreteScheduler"])
@pytest.mark.slow_except(kind=["ddpm", "qwen"])
def test_it_equals_the_stock_pipeline(pipeline, tmp_path, kind, name, changes):
    folder = with_scheduler(pipeline(kind), tmp_path / "model", name, **changes)
    (size, more), prompts = CALLS[kind.removesuffix("_v")], 2 if "ddpm" in kind else PROMPTS
    stock = diffusers.DiffusionPipeline.from_pretrained(folder)
    expected = stock_images(stock, prompts, num_inference_steps=4, **size, **more)
    assert_close(stillhouse.load(folder).generate(prompts, steps=4, **size), expected)


@pytest.mark.parametrize(("name", "steps"), [("DDPMPipeline", 60), ("DDIMPipeline", 50)])
@pytest.mark.slow_except(name=["DDPMPipeline"])
def test_a_pipeline_without_prompts_takes_its_own_steps(pipeline, tmp_path, name, steps):
    folder = with_scheduler(
        pipeline("ddpm"), tmp_path / "model", "DDPMScheduler", num_train_timesteps=60
    )
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"_class_name": name}))
    stock = diffusers.DiffusionPipeline.from_pretrained(folder)
    expected = stock_images(stock, 1, num_inference_steps=steps)
    assert_close(stillhouse.load(folder).generate(1), expected)


@pytest.fixture
def lcm(pipeline, tmp_path):
    return with_scheduler(pipeline("sd"), tmp_path / "lcm", "LCMScheduler")


def test_a_schedulers_noise_follows_each_samples_seed(lcm, monkeypatch):
    pipe, before = stillhouse.load(lcm), torch.get_rng_state()
    alone = [pipe.generate([p], seed, steps=3) for p, seed in zip(PROMPTS, (5, 9), strict=True)]
    assert_close(pipe.generate(PROMPTS, Seeds([5, 9]), steps=3), torch.cat(alone))
    whole = pipe.generate(PROMPTS, steps=3)
    monkeypatch.setattr("stillhouse.pipelines.pipeline._MAX_BATCH", 1)
    assert_close(pipe.generate(PROMPTS, steps=3), whole)
    assert torch.equal(torch.get_rng_state(), before)


def test_our_own_samplers_are_there_by_name(pipeline, lcm):
    def sample(**sampler):
        named = stillhouse.create_model_card(lcm, sampler=sampler | {"steps": 4})
        return stillhouse.load(named).generate(PROMPTS)

    ddim = stillhouse.load(pipeline("sd")).generate(PROMPTS, steps=4)
    assert_close(sample(method="euler"), ddim)
    assert_close(sample(shift=1), ddim)
    assert (sample() - ddim).abs().max() > 0.1
    assert_close(sample(scheduler={"_class_name": "DDIMScheduler"}), ddim)


def test_a_teacher_takes_eulers_steps(brief, pipeline):
    argv = [word for word in brief("dmd", "ddpm") if "teacher_steps" not in word]
    solver = assemble(compose(argv).cfg, World(), "test").solver
    assert solver.comparison.teacher.sampler == FlowSampler("euler", 50, 1.0, 1.0)


def test_one_step_of_qwen_image_is_eulers(pipeline):
    euler = stillhouse.create_model_card(pipeline("qwen"), sampler={"method": "euler"})
    call = {"steps": 1, "height": 32, "width": 48}
    samples = (stillhouse.load(ref).generate("a", **call) for ref in (pipeline("qwen"), euler))
    assert_close(*samples)


def test_an_export_keeps_the_scheduler(lcm, tmp_path):
    named = stillhouse.create_model_card(lcm, sampler={"steps": 3})
    stock, ours = exported_samples(named, tmp_path / "out")
    assert_close(stock, ours)
    assert_identical(ours, stillhouse.load(named).generate(["a red apple"]))
    assert "Sampler: LCMScheduler, 3 steps" in (tmp_path / "out/README.md").read_text()


@pytest.mark.slow
def test_a_fine_tune_can_keep_the_scheduler(brief, pipeline, tmp_path):
    name = "DPMSolverMultistepScheduler"  # whose config holds an infinity
    parent = with_scheduler(pipeline("sd"), tmp_path / "parent", name)
    argv = [*brief("flow", "sd"), "sampler.method=scheduler", "sampler.guidance=3", "lora.rank=2"]
    argv += [f"continue_from={parent}", "negative_prompt=dull"]
    first = train(*argv)
    longer = train(*argv, "optim.max_updates=6", f"resume_from={first}")
    assert card(longer)["sampler"]["scheduler"]["_class_name"] == name
    assert card(longer)["negative_prompt"] == "dull"
    assert_close(*exported_samples(longer, tmp_path / "out"))


def test_a_fresh_model_has_no_scheduler_to_keep():
    with pytest.raises(UserError, match="Name a diffusers pipeline as continue_from"):
        train("dset=debug", "sampler.method=scheduler")


@pytest.mark.parametrize(
    ("kind", "name", "steps"),
    [
        ("sd", "MyOwnScheduler", 2),
        ("sd", "AutoencoderKL", 2),
        ("sd", "DPMSolverSDEScheduler", 2),
        ("sd", "LCMScheduler", 51),
        ("ddpm", "EulerDiscreteScheduler", 2),
        ("qwen", "DDIMScheduler", 2),
    ],
)
def test_a_scheduler_that_cannot_run_is_named(pipeline, tmp_path, kind, name, steps):
    folder = shutil.copytree(pipeline(kind), tmp_path / "odd")
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"scheduler": ["diffusers", name]}))
    with pytest.raises(UserError, match=f"(?s)Cannot sample with {name}.*method: euler"):
        stillhouse.load(folder).batch_size(steps=steps)
