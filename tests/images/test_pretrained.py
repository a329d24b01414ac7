"""The adapters against diffusers' own pipelines, and runs that start from them."""

import json
import shutil

import diffusers
import numpy as np
import pytest
import torch
import transformers
from commands import DORA, STILLHOUSE
from PIL import Image
from sklearn.datasets import load_sample_image
from support import REPO, assert_close_losses, card, folder_of, logged, train, weights
from toys import clip, stock_images

import stillhouse
from stillhouse.base import hub, model_folders
from stillhouse.base.errors import UserError
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.data.conditions import of_texts
from stillhouse.engine.world import World
from stillhouse.metrics.features import dinov2_features
from stillhouse.models.encoders import Encoders, link_to

PROMPTS = ["a cat", "собака on a long and winding road"]


def load(folder):
    return stillhouse.load(f"//pretrained/{folder}")


def with_euler(folder):
    named = stillhouse.create_model_card(f"//pretrained/{folder}", sampler={"method": "euler"})
    return stillhouse.load(named)


def ddim(name):
    pipe = diffusers.DDIMPipeline.from_pretrained(name)
    pipe.scheduler = diffusers.DDIMScheduler.from_config(pipe.scheduler.config, clip_sample=False)
    return pipe


@pytest.mark.parametrize("kind", ["ddpm", "ddpm_v"])
def test_euler_on_a_unet_is_ddim(pipeline, kind):
    expected = stock_images(ddim(pipeline(kind)), 3, num_inference_steps=5)
    torch.testing.assert_close(
        with_euler(pipeline(kind)).generate(3, steps=5), expected, atol=1e-3, rtol=0
    )


@pytest.mark.hub
@pytest.mark.slow
def test_euler_on_the_released_cifar_model_is_ddim():
    pipe = with_euler("google/ddpm-cifar10-32")
    expected = stock_images(
        ddim(hub.locate("google/ddpm-cifar10-32")[0]), 2, num_inference_steps=10
    )
    difference = (pipe.generate(2, steps=10) - expected).abs().max()
    print(f"The largest difference from DDIM is {difference:.1e}.")
    assert difference < 1e-3
    assert pipe.card.license == "apache-2.0" and expected.std() > 0.1


@pytest.mark.hub
@pytest.mark.slow
def test_the_released_cifar_model_matches_its_pipeline():
    stock = diffusers.DDPMPipeline.from_pretrained(hub.locate("google/ddpm-cifar10-32")[0])
    expected = stock_images(stock, 2, num_inference_steps=10)
    difference = (load("google/ddpm-cifar10-32").generate(2, steps=10) - expected).abs().max()
    print(f"The largest difference from DDPMPipeline is {difference:.1e}.")
    assert difference < 1e-3 and expected.std() > 0.1


@pytest.mark.parametrize("kind", ["sd", "sd_v"])
def test_stable_diffusion_matches_its_pipeline(pipeline, kind):
    stock = diffusers.DiffusionPipeline.from_pretrained(pipeline(kind))
    size = {"height": 16, "width": 24}
    expected = stock_images(
        stock, PROMPTS, num_inference_steps=4, negative_prompt=["x"] * 2, **size
    )
    found = load(pipeline(kind)).generate(PROMPTS, steps=4, negative_prompt="x", **size)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_qwen_image_matches_its_pipeline(pipeline):
    stock = diffusers.DiffusionPipeline.from_pretrained(pipeline("qwen"))
    size, pipe = {"height": 32, "width": 48}, load(pipeline("qwen"))
    expected = stock_images(
        stock, PROMPTS, num_inference_steps=4, negative_prompt=[" "] * 2, **size
    )
    torch.testing.assert_close(pipe.generate(PROMPTS, steps=4, **size), expected, atol=1e-4, rtol=0)
    assert (pipe.generate(PROMPTS[::-1], steps=4, **size) - expected).abs().max() > 1e-3
    with pytest.raises(UserError, match="multiple of 16"):
        pipe.generate(PROMPTS, height=24)


def test_qwen_image_does_not_feel_padding(pipeline):
    model, x, sigma = load(pipeline("qwen")).model, torch.randn(2, 16, 4, 6), torch.rand(2)
    short, long = torch.randn(3, 32), torch.randn(9, 32)
    together = model(x, sigma, of_texts([short, long]))
    torch.testing.assert_close(together[:1], model(x[:1], sigma[:1], of_texts([short])))


@pytest.mark.parametrize("kind", ["ddpm", "ddpm_v"])
def test_a_perfect_unet_gives_the_flows_velocity(pipeline, kind):
    model, (data, noise) = load(pipeline(kind)).model, torch.randn(2, 5, 3, 16, 16)
    sigma = torch.tensor([0.0, 0.003, 0.31, 0.99, 1.0])
    s = sigma.view(-1, 1, 1, 1)

    def perfect(x_t, t, cond):
        a = (1 - s).clamp_min(1 - model.sigmas[-1]) / torch.hypot(s, 1 - s)
        a[-1] = model.ddim.alphas_cumprod[-1].sqrt()
        b = (1 - a**2).sqrt()
        implied = torch.where(s == 1, (x_t - a * data) / b, noise)
        return implied if kind == "ddpm" else a * implied - b * data

    model.predict = perfect
    found = model(torch.lerp(data, noise, s), sigma, None)
    torch.testing.assert_close(found, noise - data, atol=3e-3, rtol=0)
    assert model.timestep(model.sigmas).tolist() == list(range(1000))


@pytest.mark.parametrize("kind", ["sd", "qwen"])
def test_encoded_data_trains_the_same_and_loads_no_encoder(brief, finished, monkeypatch, kind):
    expected, loaded, load_part = finished(*brief("flow", kind)), [], Encoders._load
    argv = [*brief("flow", kind, encoded=True)]

    def spy(self, library, part):
        loaded.append((part, len(logged(folder_of(*argv)))))
        return load_part(self, library, part)

    monkeypatch.setattr(Encoders, "_load", spy)
    assert_close_losses(train(*argv), expected)
    assert loaded == [("vae", 4)]  # after the last update, to draw the picture


def test_data_from_other_encoders_is_refused(brief, prepared, pipeline, tmp_path):
    other = shutil.copytree(pipeline("sd"), tmp_path / "other")
    stock = diffusers.AutoencoderKL.from_pretrained(other / "vae")
    shutil.rmtree(other / "vae")
    diffusers.AutoencoderKL.from_config(stock.config).save_pretrained(other / "vae")
    with pytest.raises(UserError, match="its encoders are those of"):
        train(*brief("flow", "sd", encoded=True), f"continue_from={other}")
    with pytest.raises(UserError, match=r"(?s)does not fit the data.*dset=dummy"):
        train("solver=dmd", f"teacher=//pretrained/{pipeline('qwen')}")


@pytest.mark.parametrize("kind", ["ddpm", "sd", "qwen"])
@pytest.mark.slow_except(kind=["qwen"])
def test_every_part_of_dmd_runs_on_each_family(brief, kind):
    argv = [*brief("dmd", kind), "dmd.gan.weight=0.1", "dmd.rollout=data_latent"]
    run = train(*argv, "activation_checkpointing=true", "optim.accumulate=2", "autocast=true")
    assert all(row["student_grad_norm"] > 0 and row["gan"] > 0 for row in logged(run))


@pytest.mark.parametrize("kind", ["sd", "qwen"])
@pytest.mark.slow
def test_the_head_on_the_teacher_runs_with_adapters(brief, kind):
    argv = [*brief("dmd", kind), "dmd.gan.weight=0.1", "dmd.divergence=forward_kl", "lora.rank=2"]
    run = train(*argv, "activation_checkpointing=true", "optim.accumulate=2", "autocast=true")
    assert all(row["student_gan_gradient"] > 0 and row["head_grad_norm"] > 0 for row in logged(run))


@pytest.mark.parametrize("recipe", ["flow_qwen_image_tiny", "dmd_qwen_image_tiny"])
def test_the_tiny_recipes(recipe):
    run = train(f"recipe={recipe}", "optim.max_updates=2", "dataset.latent_size=4,6")
    assert stillhouse.load(run).generate(["a cat"]).shape == (1, 3, 32, 48)


def test_a_run_outlives_its_pipeline_and_moves(brief, pipeline, tmp_path):
    parent = shutil.copytree(pipeline("sd"), tmp_path / "parent")
    run = train(*brief("flow", "sd"), f"continue_from=//pretrained/{parent}", "lora.rank=2")
    expected = stillhouse.load(run).generate(PROMPTS)
    shutil.rmtree(parent)
    moved = run.rename(tmp_path / "moved")
    for reference in (moved, moved / "checkpoints/step_4"):
        torch.testing.assert_close(stillhouse.load(reference).generate(PROMPTS), expected)
    assert card(moved)["parents"]["continue_from"]["license"] == "cc-by-4.0"


def test_a_fine_tuned_model_keeps_its_parents_architecture(brief, finished):
    first = finished(*brief("flow", "sd"))
    second = train(*brief("flow", "sd"), f"continue_from={first}", "freeze=[down_blocks]")
    before, after = weights(first), weights(second)
    assert torch.equal(*(w["down_blocks.0.resnets.0.conv1.weight"] for w in (before, after)))
    assert not torch.equal(before["conv_out.weight"], after["conv_out.weight"])
    assert card(second)["parents"].keys() == {"continue_from", "continue_from.continue_from"}


@pytest.mark.parametrize(
    ("path", "change", "says"),
    [
        ("model_index.json", {"text_encoder_2": ["transformers", "CLIP"]}, "not supported"),
        ("scheduler/scheduler_config.json", {"prediction_type": "sample"}, "predicts 'sample'"),
        ("unet/config.json", {"in_channels": 9}, "inpainting"),
        ("unet/config.json", {"layers_per_block": 2}, "the model has"),
    ],
)
def test_an_unsupported_pipeline_is_named(pipeline, tmp_path, path, change, says):
    folder = shutil.copytree(pipeline("sd"), tmp_path / "odd")
    (folder / path).write_text(json.dumps(json.loads((folder / path).read_text()) | change))
    with pytest.raises(UserError, match=says):
        load(folder)


def test_a_run_takes_its_pipelines_guidance_and_a_low_rate(pipeline, prepared):
    data, reference = ["dset=images", f"datasource.train={prepared(16)}"], pipeline("sd")
    for solver, key in [("flow", "continue_from"), ("dmd", "teacher")]:
        argv = [*data, f"solver={solver}", f"{key}=//pretrained/{reference}", "score.features=null"]
        built = assemble(cfg := compose(argv).cfg, World(), "test").solver
        guided = built.generator.sampler if solver == "flow" else built
        assert guided.guidance == 7.5 and cfg.optim.lr <= 2e-5


def test_encoders_that_changed_are_refused(pipeline, tmp_path):
    folder = shutil.copytree(pipeline("sd"), tmp_path / "sd")
    link = link_to(str(folder))
    torch.manual_seed(1)
    clip()[1].save_pretrained(folder / "text_encoder")
    with pytest.raises(UserError, match="have changed"):
        Encoders(link, torch.device("cpu")).embed(["a"])
    assert model_folders.is_complete(folder)
    (folder / "tokenizer/tokenizer.json").unlink()
    assert not model_folders.is_complete(folder)


def test_one_copy_of_the_weights_is_downloaded():
    unet = [
        f"unet/diffusion_pytorch_model{v}" for v in (".bin", ".fp16.safetensors", ".safetensors")
    ]
    shards = ["te/model.safetensors.index.json", "te/model-00001-of-00002.safetensors"]
    wanted = hub._needed(["v1.ckpt", "v1.safetensors", "model_index.json", *unet, *shards])
    assert set(wanted) == {"model_index.json", unet[2], shards[0], "te/model-*-of-*.safetensors"}


NO_NETWORK = """
import os, socket
def refuse(*arguments, **options):
    print("the network was asked for", arguments, flush=True)
    os._exit(9)
socket.socket.connect = socket.getaddrinfo = refuse
"""


@pytest.mark.hub
@pytest.mark.slow
def test_after_a_fetch_a_run_needs_no_network(prepared, start, tmp_path):
    argv = ["dset=images", f"datasource.train={prepared(16)}", "optim.max_updates=2"]
    argv += ["dataset.valid.num_samples=3", "dataset.evaluate.num_samples=3", "sampler.steps=2"]
    online = {"HF_HUB_CACHE": str(tmp_path / "cache")}
    fetched = start(*STILLHOUSE, "fetch", "solver=dmd", *argv[:2], env=online, fresh=True).succeed()
    assert "dinov2-small" in fetched and "MiniLM" in fetched

    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    offline = online | {"PYTHONPATH": f"{tmp_path}:{REPO}"}
    start(*DORA, "run", *argv, env=offline, fresh=True).succeed()
    start(*STILLHOUSE, "export", folder_of(*argv), "out", env=offline, fresh=True).succeed()
    assert card(tmp_path / "out")["scores"]["evaluate"].keys() >= {"fd", "kd", "match"}
    assert card(tmp_path / "out")["encoders"]["copy"] == "encoders"
    assert stillhouse.load(tmp_path / "out").generate(PROMPTS, steps=2).shape == (2, 3, 16, 16)


def test_a_model_that_was_not_fetched_names_the_command(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"(?s)not a folder.*stillhouse fetch"):
        load("nobody/nothing")


@pytest.mark.hub
def test_dinov2_sees_what_its_own_processor_would_give_it():
    folder, _ = hub.locate("facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    photo = Image.fromarray(load_sample_image("flower.jpg")).resize((64, 64))
    processor = transformers.BitImageProcessorPil.from_pretrained(
        folder, size={"shortest_edge": 224}
    )
    expected = model(**processor(photo, return_tensors="pt")).pooler_output
    found = dinov2_features(model, torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 127.5 - 1)
    assert torch.cosine_similarity(found, expected) > 0.99
