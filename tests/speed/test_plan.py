"""`stillhouse plan`, against what real steps take."""

import re
import subprocess
import sys

import diffusers
import pytest
import torch
import transformers
from commands import STILLHOUSE

from benchmarks.comparison import advance
from benchmarks.measuring import flops, peak_bytes
from benchmarks.published import RECIPES
from benchmarks.solvers import random_wan, steps_of
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.config.config_files import options
from stillhouse.engine.world import World
from stillhouse.grids import few_step
from stillhouse.planning.advice import USABLE, count, describe, laid_out
from stillhouse.planning.encoders import encoders_of
from stillhouse.planning.forecast import Forecast


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("stillhouse.base.hub.download", None)


def assert_foretold(argv):
    run, loops = compose(argv), []

    def work():
        loops.append(steps_of(assemble(run.cfg, World(), "test"), CPU))
        advance(loops[0], 2)

    plan = Forecast(run, gpus=1)
    assert plan.memory.peak == pytest.approx(peak_bytes(work, CPU), rel=0.15)
    if not hasattr(run.cfg, "dmd") or len(run.cfg.dmd.steps) == 1:  # no exit is drawn
        assert plan.flops == pytest.approx(flops(lambda: advance(loops[0], 1)), rel=0.15)


@pytest.mark.parametrize(
    "overrides",
    [
        "solver=flow",
        "solver=flow optim.accumulate=4 activation_checkpointing=true",
        "solver=dmd",
        pytest.param("solver=flow activation_checkpointing=selective", marks=pytest.mark.slow),
        "solver=dmd dmd.gan.weight=0.1 lora.rank=4 dmd.guidance=2",
        pytest.param("recipe=dmd_digits_gan dmd.divergence=jeffreys", marks=pytest.mark.slow),
        "solver=consistency autocast=true dataset.batch_size=32",
        "solver=meanflow dataset.batch_size=32",
        pytest.param("solver=rcm", marks=pytest.mark.slow),
        "solver=compression optim.optimizer=adam rvq.kmeans_iters=1 dataset.batch_size=8",
    ],
)
def test_memory_and_flops_are_those_of_real_steps(overrides):
    assert_foretold(overrides.split())


@pytest.mark.parametrize(
    "overrides",
    [
        "solver=flow continue_from={} vsa.sparsity=0.5 dataset.latent_frames=8",
        "solver=self_forcing teacher={} student=null causal.chunk_size=2 dmd.interval=1",
    ],
)
@pytest.mark.slow
def test_those_of_videos_too(overrides):
    card = random_wan(depth=3, ffn=256, size=(4, 16, 16))
    assert_foretold([*overrides.format(card).split(), "dset=dummy", "dataset.batch_size=2"])


def test_memory_is_that_of_the_longest_rollout():
    argv = ["solver=self_forcing", f"teacher={random_wan(depth=3, ffn=256, size=(4, 16, 16))}"]
    argv += ["student=null", "dset=dummy", "dataset.batch_size=2", "causal.chunk_size=2"]
    runs = (compose([*argv, "dmd.steps=[1000]", f"self_forcing.extra_chunks={n}"]) for n in (0, 4))
    short, long = (Forecast(run, gpus=1).memory.activations for run in runs)
    assert long > 1.1 * short


@pytest.mark.slow
def test_those_of_models_of_codes_too(codec, text_encoder):
    common = [f"compression_model_checkpoint={codec}", "optim.optimizer=adamw"]
    text = f"model.text_encoder={text_encoder}"
    assert_foretold(["solver=musicgen", *common, text, "dataset.segment_duration=2"])
    assert_foretold(["solver=diffusion", *common, "processor.num_samples=8"])
    assert_foretold(["solver=tts", *common, "dataset.train.num_samples=200"])


@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_a_grouped_convolutions_backward_pass_costs_two_forward_ones(kind):
    layer, x = kind(8, 16, 3, groups=8), torch.rand(2, 8, 9, 9, requires_grad=True)
    assert flops(lambda: layer(x).sum().backward()) == 3 * flops(lambda: layer(x))


PARAMETERS = {"wan/1.3b": "1.4B", "wan/14b": "14.3B", "qwen_image": "20.4B", "lm/large": "3.3B"}
PARAMETERS |= {"lm/medium": "1.8B", "lm/small": "420.4M", "qwen3": "612.8M", "24khz": "14.7M"}
PARAMETERS |= {"wan21_i2v": "16.4B", "wan22_ti2v": "5.0B", "a14b": "28.6B"}
PARAMETERS |= {"flux": "11.9B", "sd3": "8.1B", "sdxl": "2.6B", "sana": "1.6B", "z_image": "6.2B"}


@pytest.mark.parametrize("overrides", RECIPES)
@pytest.mark.slow_except(overrides=["solver=flow model=wan/1.3b", "solver=musicgen model=lm/small"])
def test_every_published_recipe_has_a_plan(overrides):
    plan = Forecast(compose([*overrides.split(), *laid_out(overrides.split(), 64)]), gpus=64)
    sizes = {count(role.parameters - role.trained or role.trained) for role in plan.roles.values()}
    assert {size for name, size in PARAMETERS.items() if name in overrides} <= sizes, sizes
    assert plan.memory.activations < plan.memory.peak
    assert (plan.memory.peak < USABLE * 80e9) == (overrides != "solver=self_forcing model=wan/14b")


def test_no_published_recipe_is_left_out():
    chosen = {compose(overrides.split()).recipe for overrides in RECIPES}
    large = r"_(wan\w*|\w+_image|flux|sd3|sdxl|sana|qwen3|lm|unet)$"
    large += r"|^compression_seanet$|^\w+n_pretrained$"
    assert {name for name in options("recipe") if re.search(large, name)} <= chosen


def test_the_command_says_what_would_make_it_fit(start):
    command = [*STILLHOUSE, "plan", "model=wan/14b", "dataset.latent_frames=1", "fsdp.use=false"]
    output = start(*command, "--gpus", 64, "--gpu-memory", 40).succeed()
    for word in ("14.3B", "weights", "gradients", "optimizer", "EMA", "activations", "FLOPs"):
        assert word in output
    assert "No VAE" not in output
    assert "needs optim.accumulate=1" in output and "does not fit" in output
    assert re.search(r"fsdp.use=true: [\d.]+ GB\nThen it fits", output), output


@pytest.mark.parametrize(
    ("recipe", "gpus", "memory_gb"), [("dmd_wan_14b", 8, 80), ("dmd_wan_lora", 1, 24)]
)
@pytest.mark.slow
def test_the_recipes_for_small_budgets_fit_them_with_whole_clips(recipe, gpus, memory_gb):
    text = "\n".join(describe([f"recipe={recipe}"], gpus, memory_gb))
    assert "It fits in" in text and "16x21x60x104" in text and "this plan assumes" not in text
    assert re.search(r"text encoder +5.7B .* 11.4 GB on the host", text) and "VAE" in text


@pytest.mark.slow
def test_what_is_offloaded_is_counted_on_the_host():
    argv = ["solver=dmd", f"teacher={random_wan()}", "dset=dummy", "activation_checkpointing=true"]
    offload = [f"offload.{name}=true" for name in ("frozen", "optimizer", "activations")]
    before, after = (Forecast(compose([*argv, *own]), gpus=1) for own in ([], offload))
    blocks = [
        sum(p.nbytes for p in b.parameters()) for b in after.meta_setup.frozen["teacher"].blocks
    ]
    assert not before.host and after.host["weights"] == sum(blocks)
    assert before.memory.weights - after.memory.weights == sum(blocks[1:])
    assert after.host["optimizer"] == before.memory.optimizer > 10 * after.memory.optimizer
    stream = 4 * 256 * 128 * 4  # samples, tokens, width and bytes
    assert 4 * stream < after.host["activations"] < 5 * stream
    saved = before.memory.activations - after.memory.activations
    assert saved == pytest.approx(3 * stream, rel=0.1)  # the block at work has its own back


@pytest.mark.slow
def test_a_text_encoder_that_does_not_fit_is_named():
    argv = ["recipe=dmd_wan_lora", "text_encoder_dtype=null", "dataset.latent_frames=1"]
    text = "\n".join(describe(argv, 1, 24))
    assert re.search(r"text_encoder_dtype=bfloat16: .*changes the result.*\nThen it fits", text)


@pytest.mark.slow
def test_the_released_encoders_have_the_sizes_that_a_plan_gives_them():
    sizes = {"d_model": 4096, "d_ff": 10240, "d_kv": 64, "num_heads": 64, "num_layers": 24}
    with torch.device("meta"):
        config = transformers.UMT5Config(vocab_size=256_384, **sizes)
        parts = transformers.UMT5EncoderModel(config), diffusers.AutoencoderKLWan()
    planned = encoders_of("Wan-AI/Wan2.1-T2V-14B-Diffusers").values()
    assert [each.parameters for each in planned] == [part.num_parameters() for part in parts]


def test_advice_that_changes_the_result_comes_last_and_says_so():
    argv = ["solver=flow", "optim.optimizer=dadam", "optim.lr=1", "optim.ema.use=true"]
    advice = [line for line in describe(argv, 2, 1e-4) if re.match(r"  \S+=", line)]
    marked = ["changes the result" in line for line in advice]
    assert marked == sorted(marked) and marked[-1] and not marked[0], advice
    assert not any(mark for mark, line in zip(marked, advice, strict=True) if "ema.device" in line)
    with pytest.raises(UserError, match="dadam cannot train a sharded model"):
        list(describe([*argv, "fsdp.use=true"], 2, 80))


def test_an_unknown_size_is_not_downloaded():
    with pytest.raises(UserError, match=r"continue_from: The size of a/b is not known.*fetch"):
        list(describe(["dset=dummy", "continue_from=//pretrained/a/b"], 1, 80))


def imported_by(code, **options):
    listing = "\nimport sys; print(*{name.split('.')[0] for name in sys.modules})"
    command = [sys.executable, "-c", code + listing]
    return set(subprocess.check_output(command, text=True, **options).splitlines()[-1].split())


def test_help_imports_nothing_large():
    code = "from stillhouse.cli import app; app(['--help'], standalone_mode=False)"
    assert not imported_by(code) & {"torch", "numpy", "hydra", "dora"}


@pytest.mark.slow
def test_a_dry_run_of_200_runs_imports_no_model_library(home, outputs):
    (home / "grids" / "many.py").write_text(
        "from stillhouse.grids import Grid\n"
        "@Grid\n"
        "def explorer(launcher):\n"
        "    for solver in ('flow', 'self_forcing', 'compression', 'musicgen', 'tts'):\n"
        "        for seed in range(40):\n"
        "            launcher(solver=solver, seed=seed)\n"
    )
    arguments = [
        "dora",
        "-P",
        "stillhouse",
        "grid",
        "many",
        "--dry_run",
        "--init",
        "--no_monitoring",
    ]
    code = f"import sys, dora.__main__; sys.argv = {arguments}; dora.__main__.main()"
    libraries = {"diffusers", "transformers", "peft", "accelerate", "sklearn", "av", "pyarrow"}
    assert not imported_by(code, cwd=home) & libraries
    assert len(list((outputs / "xps").iterdir())) >= 200


@pytest.mark.slow
def test_the_methods_of_the_few_step_grid_cost_the_same():
    def flops(method, updates):
        argv = [f"{key}={value}" for key, value in method.items()]
        return updates * Forecast(compose([*argv, "dataset.batch_size=64"]), 1).flops

    costs = [flops(*each) for each in few_step.METHODS]
    assert costs == pytest.approx([costs[0]] * len(costs), rel=0.01)
