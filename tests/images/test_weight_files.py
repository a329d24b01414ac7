"""LoRA files and single-file checkpoints from elsewhere give what they give in diffusers."""

import json
import re
import shutil

import diffusers
import numpy as np
import peft
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from stock_lora import command, levels_off, stock_sample
from support import assert_same_run, card, folder_of, logged, train, weights
from toys import stock_images

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.files import sha256
from stillhouse.base.layout import DONE, step_folder
from stillhouse.base.model_folders import LORA_FILE
from stillhouse.builders.solvers import assemble
from stillhouse.cards.references import resolve
from stillhouse.cards.toys import toy_folder
from stillhouse.cli.evaluate import print_evaluation
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.models.lora_files import lora_path
from stillhouse.planning.advice import describe

PROMPT = ["a red apple"]
SMALL = ["--prompt", "a cat", "--steps", 2, "--device", "cpu"]
WAN_NAMES = {  # diffusers' names, and those of Wan's own code
    **{"attn1": "self_attn", "attn2": "cross_attn", "to_out.0": "o", "to_": ""},
    **{"net.0.proj": "0", "net.2": "2", "proj_out": "head.head"},
    "condition_embedder.time_embedder.linear_1": "time_embedding.0",
    "condition_embedder.time_embedder.linear_2": "time_embedding.2",
    "condition_embedder.text_embedder.linear_1": "text_embedding.0",
    "condition_embedder.text_embedder.linear_2": "text_embedding.2",
    "condition_embedder.time_proj": "time_projection.1",
    "norm2": "norm3",
}


def original(name):
    for ours, theirs in WAN_NAMES.items():
        name = name.replace(ours, theirs)
    name = re.sub("^scale_shift_table", "head.modulation", name)
    return name.replace("scale_shift_table", "modulation")


def ldm_name(name):
    """The name in Stable Diffusion's own checkpoints of a tensor of the toy's UNet."""
    kinds = {"resnets": 0, "attentions": 1}
    if "resnets" in name:
        layers = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0"}
        layers |= {"conv2": "out_layers.3", "time_emb_proj": "emb_layers.1"}
        layers |= {"conv_shortcut": "skip_connection"}
        name = re.sub("|".join(layers), lambda found: layers[found[0]], name)
    for pattern, theirs in {
        r"down_blocks.0.downsamplers.0.conv": "input_blocks.2.0.op",
        r"up_blocks.0.upsamplers.0": "output_blocks.1.1",
        r"down_blocks.(\d).(\w+).0": lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{kinds[m[2]]}",
        r"up_blocks.(\d).(\w+).(\d)": lambda m: (
            f"output_blocks.{2 * int(m[1]) + int(m[3])}.{kinds[m[2]]}"
        ),
        r"mid_block.(\w+).(\d)": lambda m: f"middle_block.{2 * int(m[2]) + kinds[m[1]]}",
        r"time_embedding.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
        **{"conv_in": "input_blocks.0.0", "conv_norm_out": "out.0", "conv_out": "out.2"},
    }.items():
        name = re.sub(f"^{pattern}", theirs, name)
    return f"model.diffusion_model.{name}"


def stock(folder):
    return diffusers.DiffusionPipeline.from_pretrained(folder)


def adapters(network, ends, name, sides=("lora_down", "lora_up"), alpha=None):
    """Random adapters of rank 2 for the layers with these endings, as `name` calls them."""
    state = {}
    for path, layer in network.named_modules():
        if path.endswith(ends):
            rows, *columns = layer.weight.shape
            up = torch.randn(rows, 2, *[1] * (len(columns) - 1))
            for side, tensor in zip(sides, (torch.randn(2, *columns), up), strict=True):
                state[f"{name(path)}.{side}.weight"] = 0.2 * tensor
            state |= {f"{name(path)}.alpha": torch.tensor(alpha)} if alpha else {}
    return state


def kohya(network, ends, prefix="lora_unet_"):
    return adapters(network, ends, lambda path: prefix + path.replace(".", "_"), alpha=3.0)


def write_lora(pipe, path, ends=("to_q", "to_v", "conv1")):
    """A file as diffusers' training scripts write it, with alpha in its header."""
    part = "unet" if hasattr(pipe, "unet") else "transformer"
    layers = adapters(getattr(pipe, part), ends, str, ("lora_A", "lora_B"))
    config = peft.LoraConfig(r=2, lora_alpha=5, target_modules=list(ends)).to_dict()
    parts = {f"{part}_lora_layers": layers, f"{part}_lora_adapter_metadata": config}
    pipe.save_lora_weights(path.parent, weight_name=path.name, **parts)
    return path


@pytest.fixture
def lora(pipeline, tmp_path):
    return write_lora(stock(pipeline("sd")), tmp_path / "мой стиль [1].safetensors")


def gap(a, b):
    return (a - b).abs().max()


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("sd", "diffusers"),
        ("sd", "kohya"),
        ("sd", "pickle"),
        ("qwen", "diffusers"),
        ("qwen", "own"),
    ],
)
@pytest.mark.slow_except(form=["kohya", "own"])
def test_a_lora_file_gives_the_stock_pipelines_images(pipeline, tmp_path, monkeypatch, kind, form):
    pipe, path = stock(folder := pipeline(kind)), tmp_path / "style.safetensors"
    if form == "diffusers":
        write_lora(pipe, path)
    elif form == "own":
        ends = ("to_q", "add_k_proj", "img_mlp.net.2")
        save_file(adapters(pipe.transformer, ends, "diffusion_model.{}".format, alpha=5.0), path)
    elif form == "kohya":
        text = kohya(pipe.text_encoder, ("_proj", "fc1", "fc2"), "lora_te_")
        text = {re.sub("^lora_te_(text_model_)?", "lora_te_text_model_", k): text[k] for k in text}
        save_file(kohya(pipe.unet, ("to_q", "to_v", "proj_in")) | text, path)
    else:
        torch.save(kohya(pipe.unet, ("to_q", "to_v")), path := tmp_path / "style.bin")
    pipe.load_lora_weights(path.parent, weight_name=path.name)
    size = {"height": 32, "width": 48}
    guidance = {"guidance_scale" if kind == "sd" else "true_cfg_scale": 1}
    expected = stock_images(pipe, PROMPT, num_inference_steps=3, **guidance, **size)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    path = path.rename(path.with_suffix(path.suffix.upper()))
    ours, plain = (
        stillhouse.load(folder, lora=each).generate(PROMPT, steps=3, guidance=1, **size)
        for each in (path, None)
    )
    assert gap(ours, expected) < 1e-3 < 5e-3 < gap(plain, expected)


def wan_inputs():
    return torch.randn(1, 16, 2, 4, 6), torch.tensor([0.5]), torch.randn(1, 512, 32)


@torch.no_grad()
def test_a_wan_lora_with_biases_in_the_original_format(tmp_path):
    pipe, path = stock(toy_folder("toy-wan")), tmp_path / "fast.safetensors"
    ends = ("to_q", "to_out.0", "ffn.net.2")
    state = adapters(pipe.transformer, ends, lambda name: f"diffusion_model.{original(name)}")
    for name in [name for name in state if "lora_up" in name]:
        state[name.replace("lora_up.weight", "diff_b")] = torch.randn(len(state[name]))
    save_file(state, path)
    pipe.load_lora_weights(path.parent, weight_name=path.name)
    x, sigma, text = wan_inputs()
    ours = stillhouse.load("toy-wan", lora=path).model(x, sigma, Condition.of_text(text))
    torch.testing.assert_close(ours, pipe.transformer(x, 1000 * sigma, text)[0], atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="changes biases"):
        train("dset=dummy", "continue_from=toy-wan", f"lora.init={path}")


def test_a_file_that_does_not_fit_is_refused(pipeline, lora, teacher, tmp_path):
    state, first = load_file(lora), min(load_file(lora))
    extra = {name.replace("down_blocks.0", "down_blocks.7"): state[name] + 0 for name in state}
    cases = {
        "lacks": state | extra,
        "size mismatch": state | {first: torch.zeros(2, 99)},
        "lacks a part": {name: state[name] for name in state if name != first},
        "no place for": {name.replace("unet.", "transformer."): state[name] for name in state},
        "is a DoRA": state | {"unet.x.dora_scale": torch.ones(2)},
        "is not a LoRA": {"weight": torch.ones(2)},
    }
    for says, tensors in cases.items():
        save_file(tensors, path := tmp_path / "bad.safetensors")
        with pytest.raises(UserError, match=says):
            stillhouse.load(pipeline("sd"), lora=path)
    path.write_text("not tensors")
    for says, model, file in [
        ("Cannot read", pipeline("sd"), path),
        ("Found no LoRA file", pipeline("sd"), tmp_path / "absent"),
        ("takes no LoRA file", teacher, lora),
    ]:
        with pytest.raises(UserError, match=says):
            stillhouse.load(model, lora=file)


def test_a_lora_is_one_file_or_a_folder_of_one(pipeline, lora):
    assert lora_path(lora.parent) == lora
    shutil.copy(lora, lora.with_name("other.SAFETENSORS"))
    for says, given in [("holds several files", lora.parent), ("path of one file", [lora, lora])]:
        with pytest.raises(UserError, match=says):
            stillhouse.load(pipeline("sd"), lora=given)


def test_a_sample_folder_records_its_lora(pipeline, lora, tmp_path):
    argv = ["sample", pipeline("sd"), *SMALL, "--seed", 0, "-o", out := tmp_path / "samples"]
    command(*argv, "--lora", lora)
    expected = stillhouse.load(pipeline("sd"), lora=lora).generate("a cat", steps=2)
    assert levels_off(np.array(Image.open(next(out.glob("*.png")))), expected[0]) < 0.6
    assert (
        sha256(lora)[:16] in json.loads((out / ".sampling.json").read_text())["settings"]["--lora"]
    )
    command(*argv, "--count", 2, "--lora", moved := lora.rename(tmp_path / "moved.safetensors"))
    for flags in ([], ["--lora", write_lora(stock(pipeline("sd")), moved)]):
        with pytest.raises(UserError, match="--lora was a file with"):
            command(*argv, "--count", 3, *flags)


def test_a_lora_in_a_pipelines_folder_is_named(pipeline, lora, tmp_path, caplog):
    folder = shutil.copytree(pipeline("sd"), tmp_path / "pipeline [2]")
    stillhouse.load(folder)
    shutil.copy(lora, folder / LORA_FILE)
    stillhouse.load(folder, lora=folder)
    assert "not applied" not in caplog.text
    stillhouse.load(folder)
    assert f"not applied: {LORA_FILE}. To apply one, give it as --lora" in caplog.text
    (folder / LORA_FILE).rename(folder / "unet" / "style.safetensors")
    command("export", folder, tmp_path / "out")
    assert "not applied: unet/style.safetensors" in caplog.text
    assemble(compose(["dset=dummy", f"continue_from={folder}"]).cfg, World(), "test")
    assert "set lora.init=FILE" in caplog.text


@pytest.mark.parametrize(
    ("solver", "extra", "rank", "alpha"),
    [("flow", [], 2, 5), ("flow", ["lora.rank=3", "lora.alpha=1"], 3, 1), ("dmd", [], 2, 5)],
)
@pytest.mark.slow_except(rank=[3])
@torch.no_grad()
def test_a_run_starts_as_its_lora_file(brief, pipeline, lora, caplog, solver, extra, rank, alpha):
    with torch.enable_grad():
        argv = [*brief(solver, "sd"), "optim.max_updates=1", "optim.lr=0", "optim.ema.use=false"]
        run = train(*argv, f"lora.init={lora}", *extra)
    assert (card(run)["lora"]["rank"], card(run)["lora"]["alpha"]) == (rank, alpha)
    assert card(run)["parents"]["lora_init"]["sha256"] == sha256(lora)
    assert "no effect" not in caplog.text
    expected = stillhouse.load(pipeline("sd"), lora=lora).model.state_dict()
    torch.testing.assert_close(stillhouse.load(run).model.state_dict(), expected)


@pytest.mark.slow
def test_a_run_trains_its_lora_file_on_and_resumes_without_it(brief, pipeline, lora, tmp_path):
    argv = [*brief("flow", "sd"), f"lora.init={lora}", "score.features=pixels"]
    reference = shutil.copytree(train(*argv), tmp_path / "reference")
    name = min(load_file(lora))
    trained = weights(reference)[name.removeprefix("unet.").replace(".weight", ".default.weight")]
    assert 0 < gap(trained, load_file(lora)[name]) < 0.05
    shutil.rmtree(step_folder(run := folder_of(*argv), 4))
    (run / DONE).unlink()
    write_lora(stock(pipeline("sd")), lora)
    with pytest.raises(UserError, match="the weights of lora_init"):
        train(*argv)
    lora.unlink()
    assert_same_run(train(*argv), reference)
    print_evaluation(str(run), [], None, False)
    with pytest.raises(UserError, match="export --adapter-only"):
        stillhouse.load(pipeline("sd"), lora=resolve(run).weights)


@pytest.mark.slow
def test_lora_init_on_every_layer_of_a_sharded_sparse_wan(tmp_path, train_on):
    pipe = stock(folder := toy_folder("toy-wan"))
    ends = ("to_k", "net.0.proj", "net.2", "linear_1", "linear_2", "time_proj", "proj_out")
    path = write_lora(pipe, tmp_path / "all.safetensors", ends)
    argv = ["dset=dummy", "dataset.height=32", "dataset.width=32", "dataset.latent_frames=2"]
    argv += ["device=cpu", "optim.max_updates=2", "dataset.batch_size=2", "generate.every=null"]
    argv += [f"continue_from={folder}", "sampler.steps=2", "vsa.sparsity=0.5", "logging.every=1"]
    assert list(describe([*argv, f"lora.init={path}"], 1, 80))
    sharded = logged(train_on(2, *argv, f"lora.init={path}", "fsdp.use=true"))
    merged = tmp_path / "merged.safetensors"
    save_file(stillhouse.load(folder, lora=path).model.state_dict(), merged)
    command("export", folder, tmp_path / "merged", "--transformer", merged)
    whole = logged(train(*argv, f"continue_from={tmp_path / 'merged'}"))
    assert sharded[0]["loss"] == pytest.approx(whole[0]["loss"], rel=1e-4)
    assert sharded[0]["loss"] != pytest.approx(logged(train(*argv))[0]["loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("extra", "says"),
    [
        (["lora.rank=1"], "whose rank is 2"),
        (["lora.target_modules=to_q"], "lora.target_modules lacks"),
        (["lora.roles=critic"], "lora.roles leaves out"),
    ],
)
def test_settings_that_cannot_hold_the_file_are_refused(brief, lora, extra, says):
    with pytest.raises(UserError, match=says):
        train(*brief("dmd", "sd"), f"lora.init={lora}", *extra)


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
def test_a_single_file_replaces_wans_transformer(tmp_path, prefix):
    state = {k: torch.randn_like(v) for k, v in resolve("toy-wan").tensors()}
    path = tmp_path / "wan.safetensors"
    save_file({prefix + original(name): state[name] for name in state}, path)
    config = {"config": str(toy_folder("toy-wan")), "subfolder": "transformer"}
    theirs = diffusers.WanTransformer3DModel.from_single_file(path, **config).state_dict()
    ours = stillhouse.load("toy-wan", transformer=path).model.state_dict()
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    torch.testing.assert_close(ours, state, atol=0, rtol=0)


def test_no_part_of_a_single_file_is_dropped_in_silence(pipeline, tmp_path, caplog):
    state = {ldm_name(k): v for k, v in resolve(pipeline("sd")).tensors()}
    path, first = tmp_path / "sd.safetensors", ldm_name("conv_in.weight")

    def load(changes):
        save_file(state | changes, path)
        stillhouse.load(pipeline("sd"), transformer=path)
        return caplog.text

    assert "no place" not in load({})
    assert "no place for model.diffusion_model.hint" in load({ldm_name("hint"): torch.ones(2)})
    scale = {first.replace("weight", "scale_weight"): torch.ones(())}
    for changes in (scale, {first: state[first].to(torch.int8)}):
        with pytest.raises(UserError, match="is a quantised checkpoint"):
            load(changes)
    with pytest.raises(UserError, match="is a GGUF file"):
        stillhouse.load(pipeline("sd"), transformer=path.rename(path.with_suffix(".GGUF")))


@pytest.mark.slow
def test_a_single_file_samples_and_exports(pipeline, lora, teacher, tmp_path, monkeypatch, caplog):
    folder, path = pipeline("sd"), tmp_path / "unet.ckpt"
    state = {ldm_name(k): 1.1 * v for k, v in resolve(folder).tensors()}
    torch.save({"state_dict": state | {"first_stage_model.x": torch.ones(1)}, "epoch": 3}, path)
    model = stillhouse.create_model_card(folder, sampler={"steps": 2})
    stillhouse.save_model_card(model, model := tmp_path / "two steps.yaml")
    expected = (pipe := stillhouse.load(model, transformer=path)).generate(PROMPT)
    assert all(torch.equal(v, state[ldm_name(k)]) for k, v in pipe.model.state_dict().items())
    assert "and not its first_stage_model" in caplog.text
    assert gap(expected, stillhouse.load(model).generate(PROMPT)) > 0.02
    command("export", model, out := tmp_path / "out", "--transformer", path)
    assert levels_off(stock_sample(out, monkeypatch), expected[0]) < 0.6
    assert card(out)["parents"]["transformer"]["sha256"] == sha256(path)
    command("sample", model, *SMALL, "-o", tmp_path / "samples", "--transformer", path)
    with pytest.raises(UserError, match="--transformer was a file"):
        command("sample", model, *SMALL, "-o", tmp_path / "samples")

    state.popitem()
    torch.save(state, path)
    for says, ref, file in [
        ("Missing from", folder, path),
        ("holds a LoRA", folder, lora),
        ("is not one", folder, tmp_path),
        ("takes no single-file", teacher, path),
        ("unet.ckpt", "toy-wan", path),
        ("diffusion_pytorch_model", folder, resolve("toy-wan").weights),
    ]:
        with pytest.raises(UserError, match=says):
            stillhouse.load(ref, transformer=file)
