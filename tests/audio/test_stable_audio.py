"""Stable Audio, against diffusers' pipeline on a tiny random instance."""

import re
from contextlib import chdir

import diffusers
import pytest
import torch
from sounds import write_beeps
from support import sound_data, train, weights
from toys import with_scheduler

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.cards.references import resolve
from stillhouse.cards.toys import toys
from stillhouse.exporting.folder import export
from stillhouse.pipelines.calls import Seeds

pytestmark = pytest.mark.filterwarnings("ignore:Should have t")  # torchsde, in the stock pipeline

PROMPTS = ["a barking dog", "rain"]
EDM = "EDMDPMSolverMultistepScheduler"


@pytest.fixture
def release(shared):
    def write(folder):
        torch.manual_seed(0)
        toys()["toy-stable-audio"]().save_pretrained(folder)

    return shared("stable audio", write)


def stock_clips(folder, prompts, seed=0, **settings):
    pipe = diffusers.StableAudioPipeline.from_pretrained(folder)
    pipe.set_progress_bar_config(disable=True)
    return pipe(prompts, generator=torch.manual_seed(seed), **settings).audios.clamp(-1, 1)


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4 * float(theirs.std()) + 1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"guidance": 1, "duration": 0.11}, {"guidance_scale": 1, "audio_end_in_s": 0.11}),
        ({"negative_prompt": "hiss"}, {"negative_prompt": ["hiss"] * 2}),
    ],
)
def test_a_seed_gives_the_stock_pipelines_clips(release, ours, theirs):
    clips = stillhouse.load(release, device="cpu").generate(PROMPTS, 3, steps=4, **ours)
    assert_near(clips, stock_clips(release, PROMPTS, 3, num_inference_steps=4, **theirs))


def test_each_row_of_a_folder_has_its_own_seed(release):
    clips = stillhouse.load(release, device="cpu").generate(PROMPTS, Seeds((5, 6)), steps=3)
    assert_near(clips[1:], stock_clips(release, PROMPTS[1:], 6, num_inference_steps=3))


@pytest.mark.parametrize("name", ["CosineDPMSolverMultistepScheduler", EDM])
@pytest.mark.parametrize("prediction", ["v_prediction", "epsilon"])
def test_the_velocity_leads_to_the_schedulers_clean_estimate(release, name, prediction, tmp_path):
    settings = {"prediction_type": prediction, "sigma_data": 0.7}
    folder = with_scheduler(release, tmp_path / "changed", name, **settings)
    model = stillhouse.load(folder, device="cpu").model
    scheduler = diffusers.DiffusionPipeline.from_pretrained(folder).scheduler
    cond = Condition.of_text(torch.randn(2, 5, 16)).replace(seconds=torch.randn(2, 2, 16))
    for s in torch.tensor([0.4, 2.0, 50.0]):
        x, sigma = s * torch.randn(2, 6, 20), s / (1 + s)
        inputs = scheduler.precondition_inputs(x, s), scheduler.precondition_noise(s).repeat(2)
        clean = scheduler.precondition_outputs(x, model.stock_output(*inputs, cond), s)
        ours = x / (1 + s) - sigma * model(x / (1 + s), sigma.repeat(2), cond)
        torch.testing.assert_close(ours, clean, atol=1e-4, rtol=1e-4)


def test_a_fine_tune_exports_a_pipeline_that_diffusers_runs(release, shared, tmp_path):
    data = [*sound_data(shared("beeps", write_beeps)), "dataset.segment_duration=0.2"]
    sampler = [
        "sampler.method=scheduler",
        "sampler.steps=3",
        "optim.max_updates=2",
        "optim.lr=0.01",
    ]
    run = train(*data, f"continue_from=//pretrained/{release}", *sampler)
    before, after = dict(resolve(release).tensors()), weights(run)
    moved = {name for name in before if not before[name].equal(after[name])}
    assert before.keys() - moved == {"time_proj.weight"}  # its random frequencies stay
    export(resolve(run), out := tmp_path / "export")
    stock, own = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    with chdir(out):
        exec(stock, theirs := {})
        exec(own.replace('load(".")', 'load(".", device="cpu")'), ours := {})
    assert ours["clips"].shape == (1, 2, 1600)
    assert_near(ours["clips"], theirs["clips"].clamp(-1, 1))


@pytest.mark.slow_except(solver=["dmd"])
@pytest.mark.parametrize("solver", ["dmd", "meanflow", "rcm", "scm", "ladd", "consistency"])
def test_it_is_distilled_with_lora_and_the_student_exports(solver, release, shared, tmp_path):
    data = [*sound_data(shared("beeps", write_beeps)), "compare.teacher_steps=2"]
    settings = [f"teacher=//pretrained/{release}", "lora.rank=2", "optim.max_updates=2"]
    run = train(f"solver={solver}", *data, *settings)
    export(resolve(run), tmp_path / "export")
    clips = [
        stillhouse.load(ref, device="cpu").generate("rain") for ref in (run, tmp_path / "export")
    ]
    assert clips[0].shape == (1, 2, 2000)
    assert_near(*clips)


def test_it_trains_on_dummy_data():
    dummy = ["dset=dummy", "device=cpu", "optim.max_updates=1", "sampler.steps=1"]
    run = train(*dummy, "continue_from=toy-stable-audio", "dataset.generate.num_samples=1")
    assert stillhouse.load(run, device="cpu").generate("rain").shape == (1, 2, 2000)
