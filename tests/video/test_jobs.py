"""Jobs: what they map to, and all six from MP4 files to an export."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from clips import SIZE, read_mp4
from commands import STILLHOUSE
from safetensors.torch import load_file
from support import card, folder_of, logged, train

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.layout import saved_steps
from stillhouse.builders import build_training_config, get_solver
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.config.job_fields import read_job
from stillhouse.config.jobs import job_overrides
from stillhouse.exporting.folder import export

RELEASED = {"model_id": "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "data_path": "clips"}
QUICK = ["optim.accumulate=2", "optim.updates_per_epoch=2", "logging.log_wandb=false"]
WORKLOADS = {
    "full_t2v": {"overrides": ["sampler.steps=3"]},
    "lora_t2v": {"lora_rank": "4", "overrides": ["sampler.steps=3"]},
    "vsa_t2v": {"overrides": ["sampler.steps=3"]},
    "dmd_t2v": {"generator_update_interval": 2},
    "ode_init": {"overrides": ["ode_init.teacher_steps=4"]},
    "self_forcing_t2v": {"generator_update_interval": 2},
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def config(**job):
    return build_training_config(RELEASED | job, "out")


def test_the_defaults_are_the_documented_ones():
    cfg = config(num_gpus=4)
    assert (cfg.solver, cfg.seed, cfg.dora.dir) == ("flow", 1000, "out")
    assert cfg.continue_from == "//pretrained/" + RELEASED["model_id"] and cfg.autocast
    assert (cfg.dataset.batch_size, cfg.optim.accumulate, cfg.dataset.latent_frames) == (32, 8, 20)
    assert (cfg.optim.lr, cfg.optim.max_norm, cfg.optim.adam.weight_decay) == (5e-5, 1, 1e-4)
    assert (cfg.optim.max_updates, cfg.optim.epochs, cfg.optim.updates_per_epoch) == (
        1000,
        None,
        200,
    )
    assert (cfg.checkpoint.every, cfg.checkpoint.keep_last, cfg.wandb.mode) == (500, 3, "offline")
    assert (cfg.flow.shift, cfg.flow.cond_dropout, cfg.sampler.steps, cfg.sampler.guidance) == (
        3,
        0.1,
        50,
        3,
    )
    assert cfg.activation_checkpointing and cfg.fsdp.use and cfg.lora.rank is None
    assert config(workload_type="lora_t2v").lora.alpha == 64
    assert config(workload_type="vsa_t2v").vsa.sparsity == 0.8

    dmd = config(workload_type="dmd_t2v", dmd_use_vsa="True")
    assert (dmd.dmd.steps, dmd.dmd.shift, dmd.dmd.warp) == ([1000, 757, 522], 8, False)
    assert (dmd.dmd.rollout, dmd.dmd.interval, dmd.dmd.guidance) == ("simulate", 5, 3.5)
    assert dmd.optim.adam == dmd.dmd.critic_optim.adam and dmd.optim.adam.betas == [0, 0.999]
    assert (dmd.dmd.critic_optim.lr, dmd.optim.ema.decay, dmd.vsa.sparsity) == (5e-5, 0.98, 0.8)

    ode = config(workload_type="ode_init")
    assert (ode.ode_init.times, ode.ode_init.shift) == ([995, 937, 833, 625, 0], 5)
    assert ode.ode_init.guidance == 3.5 and ode.generate.every is None

    forcing = config(
        workload_type="self_forcing_t2v", real_score_model_path="Wan-AI/Wan2.1-T2V-14B"
    )
    assert (forcing.dmd.steps, forcing.dmd.shift, forcing.dmd.warp) == ([1000, 757, 522], 5, True)
    assert forcing.self_forcing.same_step_across_blocks
    assert (forcing.optim.ema.decay, forcing.optim.ema.start * forcing.dmd.interval) == (0.99, 200)
    assert "14B" in forcing.teacher and "1.3B" in forcing.student == forcing.critic


def test_a_form_gives_the_same_as_typed_values():
    typed = {
        "learning_rate": 1e-4,
        "height": 320,
        "dmd_denoising_steps": [1000, 500],
        "num_gpus": 2,
    }
    form = {"learning_rate": " 1e-4", "num_height": "320", "dmd_denoising_steps": "1000, 500"}
    form |= {"num_gpus": "2.0", "width": "", "lora_rank": None, "overrides": [], "dmd_use_vsa": " "}
    assert config(workload_type="dmd_t2v", **form) == config(workload_type="dmd_t2v", **typed)
    assert config(overrides=["optim.lr=0.5", "optim.accumulate=2"]).dataset.batch_size == 2


@pytest.mark.parametrize("workload", WORKLOADS)
def test_without_a_model_or_data_it_takes_the_small_ones(workload):
    cfg = build_training_config({"workload_type": workload, "height": "480"}, Path("out"))
    assert (cfg.datasource.kind, cfg.model.width, cfg.autocast) == ("moving_digits", 96, False)


@pytest.mark.parametrize(
    ("job", "named"),
    [
        ({"workload_type": "dmd"}, "Did you mean 'dmd_t2v'"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"max_train_steps": "many"}, "max_train_steps"),
        ({"num_gpus": 1.5}, "num_gpus"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"dmd_denoising_steps": "522,757"}, "dmd_denoising_steps"),
        ({"dmd_denoising_steps": "1000,,x"}, "dmd_denoising_steps"),
        ({"dmd_use_vsa": "perhaps"}, "dmd_use_vsa"),
        ({"width": 840}, "width=840 must be a positive multiple of 16"),
        ({"num_frames": 80}, "num_frames=80 .* 77 or 81"),
        ({"height": 480, "num_height": 320}, "num_height"),
        ({"learning_rate": "nan"}, "learning_rate=NaN"),
        ({"model_id": "Lightricks/LTX-2"}, "model_id=Lightricks/LTX-2.*not a Wan"),
        ({"model_id": "Wan-AI/Wan2.2-TI2V-5B-Diffusers"}, "not a Wan 2.1"),
        ({"model_id": "models/wan_typo"}, "not a folder"),
        ({"model_id": None, "overrides": ["model=wan/14b"]}, "would go unused"),
        ({"model_id": "toy-qwen-image"}, "qwen_image model"),
        ({"model_id": None, "data_path": None, "height": 64}, "height=64"),
        ({"overrides": ["optim.rl=1"]}, "optim.rl"),
    ],
)
def test_a_bad_job_is_named(job, named):
    with pytest.raises(ValueError, match=named):
        config(**job)


def test_paths_stay_text_and_other_tools_values_are_read():
    for path in ("a ${b}/c", "a\\${b}", "'quoted'", "x=[1], y"):
        assert config(data_path=path).datasource.train == path
    cfg = config(num_gpus=np.int64(2), overrides="negative_prompt=bad\n\noptim.lr=0.1")
    assert (cfg.dataset.batch_size, cfg.negative_prompt, cfg.optim.lr) == (16, "bad", 0.1)
    assert config(model_id="wan/1.3b") == config()
    teacher = {"model_id": "", "real_score_model_path": RELEASED["model_id"], "num_frames": 77}
    assert config(workload_type="dmd_t2v", **teacher).dataset.latent_frames == 20


@pytest.mark.gpu
@pytest.mark.parametrize("workload", ["lora_t2v", "vsa_t2v", "self_forcing_t2v"])
def test_a_job_in_bfloat16_on_a_gpu_follows_the_cpu(workload, wan, prepared):
    cpu = logged(run_job(job_for(workload, wan, prepared, overrides=["device=cpu"])))
    gpu = logged(run_job(job_for(workload, wan, prepared, overrides=["autocast=true"])))
    assert [row["loss"] for row in gpu] == pytest.approx([row["loss"] for row in cpu], rel=0.05)


def test_a_key_of_another_workload_is_reported(caplog):
    assert config(lora_rank=8).lora.rank is None and "lora_rank has no effect" in caplog.text


def job_for(workload, wan, prepared, **more):
    job = {"workload_type": workload, "model_id": str(wan), "data_path": str(prepared)}
    job |= {"max_train_steps": 4, "learning_rate": 1e-2} | WORKLOADS[workload] | more
    return job | {"overrides": QUICK + job.get("overrides", [])}


def run_job(job):
    return train(*job_overrides(read_job(job)))


def stock_videos(folder, monkeypatch):
    """Runs the exported README's own code."""
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(folder)
    exec(code, names := {})
    return torch.from_numpy(names["videos"]).permute(0, 4, 1, 2, 3) * 2 - 1


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.slow_except(workload=["lora_t2v", "self_forcing_t2v"])
def test_each_workload_trains_renders_and_exports(workload, wan, prepared, tmp_path, monkeypatch):
    prompts = tmp_path / "validation.json"
    rows = [{"caption": "a red bar"}, {"caption": "ein Übung/../", "num_frames": 5, "width": 16}]
    prompts.write_text(json.dumps({"data": rows}))
    run = run_job(job_for(workload, wan, prepared, validation_dataset_file=str(prompts)))
    assert [row["step"] for row in logged(run)] == [1, 2, 3, 4]
    rendered = sorted(path.name for path in (run / "samples").iterdir() if path.is_dir())
    taught = workload in ("dmd_t2v", "ode_init", "self_forcing_t2v")
    assert rendered == ["step_2", "step_4"][workload == "ode_init" :] + ["teacher"] * taught
    first, second = (read_mp4(path)[0] for path in sorted((run / "samples/step_4").glob("*.mp4")))
    assert first.shape == (3, *SIZE) and second.shape == (3, 5, 32, 16)

    ours = stillhouse.load(run, device="cpu").generate("a red apple")
    trained, released = dict(resolve(run).tensors()), dict(resolve(wan).tensors())
    name = "blocks.1.attn2.to_v.weight"
    assert ours.shape == (1, 3, *SIZE) and (trained[name] - released[name]).abs().max() > 1e-4
    export(resolve(run), out := tmp_path / "export")
    torch.testing.assert_close(stillhouse.load(out, device="cpu").generate("a red apple"), ours)
    dense = workload in ("full_t2v", "lora_t2v", "dmd_t2v")
    assert (out / "model_index.json").exists() == dense
    if dense:
        assert "set_timesteps" not in (out / "README.md").read_text()
        torch.testing.assert_close(stock_videos(out, monkeypatch), ours, atol=2e-3, rtol=0)
    if workload == "vsa_t2v":
        assert load_file(out / "model.safetensors")["blocks.0.to_gate_compress.weight"].any()


@pytest.mark.slow
def test_a_list_of_steps_that_no_shift_gives_still_runs_in_diffusers(
    wan, prepared, tmp_path, monkeypatch
):
    run = run_job(
        job_for("dmd_t2v", wan, prepared, dmd_denoising_steps="900,880,300,200", max_train_steps=1)
    )
    export(resolve(run), out := tmp_path / "export")
    ours = stillhouse.load(run, device="cpu").generate("a red apple")
    torch.testing.assert_close(stock_videos(out, monkeypatch), ours, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_self_forcing_goes_on_from_an_ode_init_run_on_prompts_alone(wan, prepared, tmp_path):
    start = run_job(job_for("ode_init", wan, prepared))
    (prompts := tmp_path / "prompts.txt").write_text("a cat\na dog\n")
    run = run_job(job_for("self_forcing_t2v", start, prompts, height=16, num_frames=13))
    parents = card(run)["parents"]
    assert parents["student"]["reference"] == str(start)
    assert parents["teacher"]["sha256"] == resolve(wan).sha256
    chunks = list(stillhouse.load(run, device="cpu").stream("a cat", frames=25))
    assert [chunk.shape[2:] for chunk in chunks] == [(13, 16, 48), (12, 16, 48)]


@pytest.mark.slow
def test_a_sparse_student_with_adapters_trains_its_gates(wan, prepared, caplog):
    more = ["lora.rank=2", "vsa.ramp_by=0.3", "vsa.ramp_every=1"]
    job = job_for("dmd_t2v", wan, prepared, dmd_use_vsa=True, overrides=more)
    solver = get_solver(build_training_config(job, "out"))
    student, ramp = solver.student.module, []
    student.register_forward_pre_hook(
        lambda module, args, keywords: ramp.append(keywords["sparsity"]), with_kwargs=True
    )
    text = Condition.of_text(torch.randn(1, 2, student.config.text_dim))
    for solver.student.updates in range(4):
        student(torch.randn(1, *student.shape), torch.rand(1), text)
    assert ramp == [0, 0.3, 0.6, 0.8] and student.sparsity == 0.8
    assert "the ramp only reaches sparsity 0.30" in caplog.text
    assert solver.teacher.sparsity is None is solver.critic.module.denoiser.sparsity
    assert dict(resolve(run_job(job)).tensors())["blocks.0.to_gate_compress.weight"].any()
    job["overrides"].append("lora.target_modules=[to_q]")
    with pytest.raises(ValueError, match="must include to_gate_compress"):
        run_job(job)


@pytest.mark.slow
def test_the_weights_of_every_rendered_step_outlive_their_checkpoints(wan, prepared, tmp_path):
    more = ["checkpoint.every=1", "checkpoint.keep_last=1"]
    run = run_job(job_for("dmd_t2v", wan, prepared, max_train_steps=6, overrides=more))
    assert saved_steps(run) == [6] and saved_steps(run, "weights") == [2, 4]
    export(resolve(run, 2), tmp_path / "liked")
    short = run_job(job_for("dmd_t2v", wan, prepared, max_train_steps=2))
    assert dict(resolve(tmp_path / "liked").tensors())["proj_out.bias"].equal(
        dict(resolve(short).tensors())["proj_out.bias"]
    )
    with pytest.raises(ValueError, match=r"steps \[2, 4, 6\]"):
        resolve(run, 3)


@pytest.mark.slow
def test_the_command_runs_what_its_dry_run_prints(wan, prepared, tmp_path, start):
    job = job_for("self_forcing_t2v", wan, prepared, num_gpus=2, max_train_steps=2)
    (path := tmp_path / "my job.YAML").write_text(yaml.safe_dump(job), "utf-8-sig", newline="\r\n")
    printed = start(*STILLHOUSE, "job", str(path), "--dry-run").succeed()
    words = shlex.split(next(line for line in printed.splitlines() if line.startswith("dora")))
    assert words[:5] == ["dora", "run", "-d", "--ddp_workers", "2"]
    assert compose(words[5:]).cfg.dataset.batch_size == 4 and not folder_of(*words[5:]).exists()
    start(*STILLHOUSE, "job", str(path), fresh=True).succeed()
    assert saved_steps(folder_of(*words[5:])) == [2]
