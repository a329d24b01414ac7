"""FLUX, SD3, SDXL, Sana and Z-Image sample, train and export as their stock pipelines do."""

import json
import re
import shutil

import diffusers
import pytest
import torch
from family_toys import MAKERS, stock_pipeline
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import save_file
from stock_lora import command, levels_off, stock_sample
from support import (
    assert_close_losses,
    assert_identical,
    assert_same_run,
    folder_of,
    logged,
    train,
    weights,
)
from test_weight_files import adapters, gap, kohya, ldm_name, write_lora
from toys import exported_samples, stock_images, with_part, write_pictures

import stillhouse
from stillhouse.base import hub
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.layout import DONE, step_folder
from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.data.prepared import PreparedImages
from stillhouse.engine.world import World
from stillhouse.models.encoders import Encoders, link_to
from stillhouse.planning.advice import describe
from stillhouse.sampling.guidance import guided

MAIN = ["flux_dev", "sd3.5", "sdxl", "sana", "z_image"]
APPLE = ["a red apple"]
PROMPTS = ["A Cat", "a very long prompt, " * 3, ""]
SIZE = {"height": 32, "width": 64}
LORA = ["lora.rank=2", "lora.alpha=6"]
TOLERANCE = 2e-3


@pytest.fixture(scope="session")
def encoded(shared, release):
    source = shared("pictures/source", write_pictures)

    def folder(kind):
        argv = ["--size", 32, "--encode", f"//pretrained/{release(kind)}"]
        return shared(
            f"pictures/{kind}", lambda to: command("prepare", "images", source, to, *argv)
        )

    return folder


@pytest.fixture(scope="session")
def short(brief, release, prepared, encoded):
    """A run of four updates, which takes its guidance from the release."""

    def overrides(solver, kind, from_latents=False):
        replaced = ("teacher=", "continue_from=", "datasource.train=", "sampler.guidance=")
        argv = [each for each in brief(solver, "ddpm") if not each.startswith(replaced)]
        argv.append(f"datasource.train={encoded(kind) if from_latents else prepared(32)}")
        if solver == "flow":
            return [*argv, f"continue_from=//pretrained/{release(kind)}", "flow.cond_dropout=0.5"]
        return [*argv, f"teacher=//pretrained/{release(kind)}", "dmd.gan.weight=0.1"]

    return overrides


def theirs(pipe, prompts, **settings):
    """The stock pipeline's pictures. It gets a copy of the prompts, which Z-Image's changes."""
    if isinstance(pipe, diffusers.SanaPipeline):
        settings["use_resolution_binning"] = False
    return stock_images(pipe, list(prompts), **SIZE | settings)


def stock_guidance(kind, w, negative):
    """The arguments that the manual gives for `guidance=w`."""
    negatives = {} if negative is None else {"negative_prompt": [negative] * len(PROMPTS)}
    if kind == "flux_schnell" or (kind == "flux_dev" and negatives):
        return {"true_cfg_scale": w, "negative_prompt": [""] * len(PROMPTS)} | negatives
    return {"guidance_scale": w - (kind == "z_image")} | negatives


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.slow_except(kind=MAIN)
def test_a_release_gives_the_stock_pipelines_pictures(release, kind):
    pipe, ours, seen = stock_pipeline(release(kind)), stillhouse.load(release(kind)), []
    for w, negative in [(2.5, None), (2.5, "Blurry, and dark"), (0, None)]:
        settings = stock_guidance(kind, w, negative)
        seen.append(ours.generate(PROMPTS, 0, 2, w, negative_prompt=negative, **SIZE))
        assert gap(seen[-1], theirs(pipe, PROMPTS, num_inference_steps=2, **settings)) < TOLERANCE
    assert min(gap(seen[0], seen[1]), gap(seen[0], seen[2])) > 2 * TOLERANCE


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.slow
def test_the_defaults_are_the_stock_pipelines(release, kind):
    pipe, ours = stock_pipeline(release(kind)), stillhouse.load(release(kind))
    assert gap(ours.generate(APPLE, **SIZE), theirs(pipe, APPLE)) < TOLERANCE
    empty = theirs(pipe, PROMPTS, num_inference_steps=1, **stock_guidance(kind, 3, ""))
    assert gap(ours.generate(PROMPTS, 0, 1, 3, negative_prompt="", **SIZE), empty) < TOLERANCE
    half = stillhouse.load(release(kind), dtype="bfloat16").generate(APPLE, steps=2, **SIZE)
    assert (half - ours.generate(APPLE, steps=2, **SIZE)).abs().mean() < 0.05


FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 2.0}


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("flux_dev", "FlowMatchEulerDiscrete", {"stochastic_sampling": True, "shift": 2.0}),
        ("flux_dev", "UniPCMultistep", FLOW | {"use_dynamic_shifting": True}),
        ("sd3.5", "FlowMatchEulerDiscrete", {"use_dynamic_shifting": True}),
        ("sd3.5", "FlowMatchHeunDiscrete", {"shift": 3.0}),
        ("sd3.5", "DPMSolverMultistep", FLOW),
        ("sana", "UniPCMultistep", FLOW),
        ("z_image", "FlowMatchEulerDiscrete", {"use_dynamic_shifting": True}),
        ("sdxl", "DDIM", {"prediction_type": "v_prediction"}),
        ("sdxl", "LCM", {}),
        ("sdxl", "DPMSolverMultistep", {"use_karras_sigmas": True}),
    ],
)
@pytest.mark.slow
def test_another_scheduler_is_followed(release, tmp_path, kind, name, settings):
    scheduler = getattr(diffusers, f"{name}Scheduler")(**settings)
    folder = with_part(release(kind), tmp_path / "other", "scheduler", scheduler)
    expected = theirs(stock_pipeline(folder), APPLE, num_inference_steps=4)
    assert gap(stillhouse.load(folder).generate(APPLE, steps=4, **SIZE), expected) < TOLERANCE


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.slow
def test_encoded_data_trains_as_its_pictures_do(short, finished, release, encoded, kind):
    assert_close_losses(finished(*short("flow", kind)), finished(*short("flow", kind, True)))
    encoders, data = Encoders(link_to(str(release(kind))), CPU), PreparedImages(encoded(kind))
    torch.testing.assert_close(data.embedded(None).tensors, encoders.embed_negative("").tensors)
    # The stock pipeline's decoding undoes the normalisation that encoding applies.
    vae, pixels = encoders.vae, torch.rand(1, 3, 16, 16)
    torch.testing.assert_close(vae.decode(vae.encode(pixels)), vae.network(pixels).sample)


@pytest.mark.parametrize(
    ("kind", "solver", "adapted"),
    [
        *((kind, *run) for kind in MAKERS for run in [("flow", False), ("dmd", True)]),
        *((kind, *run) for kind in MAIN for run in [("flow", True), ("dmd", False)]),
    ],
)
@pytest.mark.slow_except(kind=["flux_dev"], solver=["dmd"], adapted=[True])
def test_a_run_resumes_exactly_and_its_export_samples_alike(
    short, finished, release, tmp_path, kind, solver, adapted
):
    argv = [*short(solver, kind, from_latents=adapted), *LORA * adapted]
    reference = finished(*argv)
    shutil.rmtree(step_folder(shutil.copytree(reference, folder_of(*argv)), 4))
    assert_same_run(train(*argv, "activation_checkpointing=true"), reference)
    stock, ours = exported_samples(reference, tmp_path / "out")
    assert gap(stock, ours) < TOLERANCE
    assert gap(ours, stillhouse.load(reference).generate(APPLE)) < 1e-5
    assert not adapted or any(v.any() for k, v in weights(reference).items() if "lora_B" in k)


def test_a_flux_teacher_is_told_its_guidance_in_full_precision(short):
    argv = [*short("dmd", "flux_dev", True), "dmd.guidance=2.01", "autocast=true"]
    solver, told = assemble(compose(argv).cfg, World(), "test").solver, []
    sinusoids = solver.teacher.time_text_embed.time_proj
    sinusoids.register_forward_pre_hook(lambda _, given: told.append(given[0].tolist()))
    cond = Condition.of_text(torch.rand(1, 4, 12)).replace(pooled=torch.rand(1, 16))
    x, sigma = torch.rand(1, 2, 4, 4), torch.tensor([0.9013])
    with torch.autocast("cpu"):
        guided(solver.teacher, x, sigma, cond, solver.guidance, solver.negative)
        solver.teacher(x, sigma, cond)
    torch.testing.assert_close(told, [[901.3], [2010.0], [901.3], [3500.0]], rtol=1e-6, atol=0)
    assert solver.comparison._generators()["undistilled"].sampler.guidance == 3.5


@pytest.mark.parametrize(
    ("kind", "sampler"),
    [
        *((kind, "sampler.method=scheduler") for kind in [*MAIN, "flux_schnell"]),
        *((kind, "sampler.shift=2") for kind in MAIN),
    ],
)
@pytest.mark.slow
def test_an_export_keeps_a_negative_prompt_and_a_sampler(short, tmp_path, kind, sampler):
    run = train(*short("flow", kind, True), sampler, "negative_prompt=Dark", "sampler.guidance=2")
    assert gap(*exported_samples(run, tmp_path / "out")) < TOLERANCE


@pytest.mark.slow
def test_a_run_that_began_with_exact_levels_keeps_them(short, tmp_path, caplog):
    argv = [*short("flow", "sdxl", True), "sampler.shift=3"]
    whole = train(*argv, "sampler.round_levels=false")
    run = shutil.copytree(whole, folder_of(*argv))
    record = json.loads((run / "run.json").read_text())
    del record["config"]["sampler.round_levels"]
    (run / "run.json").write_text(json.dumps(record))
    shutil.rmtree(step_folder(run, 4))
    (run / DONE).unlink()
    assert_same_run(train(*argv), whole)
    assert gap(*exported_samples(run, tmp_path / "exact")) > TOLERANCE
    rounded = stillhouse.create_model_card(run, sampler={"round_levels": True})
    assert gap(*exported_samples(rounded, tmp_path / "rounded")) < TOLERANCE
    assert caplog.text.count("their samples will differ") == 1


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.slow_except(kind=["sana"])
def test_a_release_in_bfloat16_samples_as_the_stock_pipeline_in_float32(release, tmp_path, kind):
    stock_pipeline(release(kind)).to(torch.bfloat16).save_pretrained(tmp_path)
    pipe = diffusers.DiffusionPipeline.from_pretrained(tmp_path, dtype=torch.float32)
    ours = stillhouse.load(tmp_path).generate(APPLE, steps=2, **SIZE)
    assert gap(ours, theirs(pipe, APPLE, num_inference_steps=2)) < 1e-4
    half = stillhouse.load(tmp_path, dtype="bfloat16")
    assert half._encoders.reader["text_encoder"].dtype == torch.bfloat16


def test_encoding_at_a_size_that_the_model_cannot_take_warns(release, tmp_path, capsys):
    source, model = write_pictures(tmp_path / "source", count=1), release("flux_dev")
    for size in (32, 24):
        command(
            "prepare", "images", source, tmp_path / f"{size}", "--size", size, "--encode", model
        )
        assert ("multiples of 16" in capsys.readouterr().err) == (size == 24)


@pytest.mark.parametrize(("variant", "shard"), [("fp16", "8KB"), ("bf16", "8KB"), ("bf16", "1GB")])
@pytest.mark.slow_except(variant=["fp16"])
def test_a_release_may_have_only_a_variant_of_its_weights(release, tmp_path, variant, shard):
    pipe = stock_pipeline(release("sd3.5"))
    pipe.to({"fp16": torch.float16, "bf16": torch.bfloat16}[variant])
    pipe.save_pretrained(folder := tmp_path / "half", variant=variant, max_shard_size=shard)
    assert bool(list(folder.glob("text_encoder/*.index.*"))) == (shard == "8KB")
    listed = [path.relative_to(folder).as_posix() for path in folder.rglob("*.*")]
    assert list(filter_repo_objects(listed, allow_patterns=hub._needed(listed))) == listed
    (folder / "text_encoder/model.onnx_data").touch()  # as in SDXL's release

    card = stillhouse.create_model_card(folder, sampler={"steps": 2})
    stock, ours = exported_samples(card, tmp_path / "out")
    pipe = diffusers.DiffusionPipeline.from_pretrained(folder, variant=variant, dtype=torch.float32)
    expected = stock_images(pipe, APPLE, num_inference_steps=2)
    assert max(gap(stock, expected), gap(ours, expected)) < 1e-4
    assert not list((tmp_path / "out").rglob("*.onnx_data"))


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.slow
def test_the_gan_term_passes_through_the_teacher(short, kind):
    later = ["dmd.divergence=forward_kl", "dmd.decoupled=true", "dmd.guidance=2"]
    (row,) = logged(train(*short("dmd", kind), *later, "optim.max_updates=1"))
    assert row["student_gan_gradient"] > 0 and row["student_dmd_gradient"] > 0


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.parametrize(("solver", "adapted"), [("flow", False), ("dmd", False), ("dmd", True)])
@pytest.mark.slow
def test_two_sharded_ranks_match_one_process(short, finished, train_on, kind, solver, adapted):
    argv = [*short(solver, kind, from_latents=adapted), *LORA * adapted]
    layout = ["fsdp.use=true", "activation_checkpointing=true"]
    assert_close_losses(run := train_on(2, *argv, *layout), finished(*argv), rtol=2e-3)
    before = weights(run), logged(run)
    shutil.rmtree(step_folder(run, 4))
    (run / DONE).unlink()
    train_on(2, *argv, *layout)
    assert_identical((weights(run), logged(run)), before)


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.slow
def test_autocast_changes_the_first_loss_little(short, finished, kind):
    argv = [*short("dmd", kind, True), *LORA]
    rounded, exact = (logged(finished(*argv, *own))[0] for own in (["autocast=true"], []))
    assert rounded["loss"] == pytest.approx(exact["loss"], rel=0.05)
    assert "It fits" in "\n".join(describe(argv, 1, 80))


@pytest.mark.parametrize("kind", [*MAIN, "sd3_no_t5"])
@pytest.mark.slow
def test_loras_go_in_and_out(short, finished, release, tmp_path, monkeypatch, kind):
    pipe = stock_pipeline(folder := release(kind))
    path = write_lora(pipe, tmp_path / "style.safetensors", ("to_q", "to_v", "to_out.0"))
    plain = theirs(pipe, APPLE, num_inference_steps=3)
    pipe.load_lora_weights(path)
    ours = stillhouse.load(folder, lora=path).generate(APPLE, steps=3, **SIZE)
    assert gap(ours, theirs(pipe, APPLE, num_inference_steps=3)) < TOLERANCE < gap(ours, plain)

    still = [f"lora.init={path}", "optim.lr=0", "sampler.method=scheduler"]
    run = train(*short("flow", kind, True), *still)
    assert gap(stillhouse.load(run).generate(APPLE, **SIZE), ours) < 1e-4

    run = finished(*short("dmd", kind, True), *LORA)
    command("export", run, tmp_path / "adapter", "--adapter-only")
    ours = stillhouse.load(run).generate(APPLE)[0]
    assert levels_off(stock_sample(tmp_path / "adapter", monkeypatch), ours) < 1


def sdxl_name(name):
    """The name in SDXL's own checkpoints of a tensor of the toy's UNet."""
    name = re.sub(r"add_embedding.linear_(\d)", lambda m: f"label_emb.0.{2 * int(m[1]) - 2}", name)
    return ldm_name(name).replace("output_blocks.1.1.conv", "output_blocks.1.2.conv")


def community_lora(kind, pipe):
    ends = ("to_q", "to_v", "to_out.0")
    if kind == "sdxl":  # kohya's, with its numbers for the blocks
        state = adapters(
            pipe.unet,
            ends,
            lambda path: "lora_unet_" + "_".join(sdxl_name(path).split(".")[2:]),
            alpha=3.0,
        )
        state |= kohya(pipe.text_encoder, ("_proj", "fc1"), "lora_te1_")
        return state | kohya(pipe.text_encoder_2, ("_proj",), "lora_te2_")
    if kind == "z_image":
        return adapters(pipe.transformer, ends, "diffusion_model.{}".format, alpha=3.0)
    sides = ("lora_A", "lora_B")
    part = "text_encoder_2" if kind == "sd3.5" else "text_encoder"
    state = adapters(getattr(pipe, part), ("_proj", "fc1"), f"{part}.{{}}".format, sides)
    alpha = 3.0 * (kind == "flux_dev")
    return state | adapters(pipe.transformer, ends, "transformer.{}".format, sides, alpha)


@pytest.mark.parametrize("kind", ["sdxl", "z_image", "sd3.5", "flux_dev"])
@pytest.mark.slow_except(kind=["sdxl"])
def test_a_lora_in_another_format_or_for_text_encoders(release, tmp_path, kind):
    pipe, path = stock_pipeline(release(kind)), tmp_path / "style.safetensors"
    save_file(community_lora(kind, pipe), path)
    plain = theirs(pipe, APPLE, num_inference_steps=2)
    pipe.load_lora_weights(path)
    ours = stillhouse.load(release(kind), lora=path).generate(APPLE, steps=2, **SIZE)
    assert gap(ours, theirs(pipe, APPLE, num_inference_steps=2)) < TOLERANCE < gap(ours, plain)


def test_what_a_converter_drops_from_a_lora_is_named(release, tmp_path, caplog):
    name = "lora_unet_double_blocks_0_img_attn_proj"  # in kohya's format
    state = {f"{name}.lora_down.weight": (2, 16), f"{name}.lora_up.weight": (16, 2)}
    state |= {f"{name}.alpha": (), "text_encoders.t5xxl.transformer.q.lora_down.weight": (2, 12)}
    save_file({k: torch.rand(v) for k, v in state.items()}, path := tmp_path / "style.safetensors")
    stillhouse.load(release("flux_dev"), lora=path)
    assert "leaves out a part" in caplog.text and "T5" in caplog.text


def z_image_original(state):
    names = {"to_out.0": "out", "norm_q": "q_norm", "norm_k": "k_norm"}
    names |= {"all_x_embedder.2-1": "x_embedder", "all_final_layer.2-1": "final_layer"}
    state = {re.sub("|".join(names), lambda m: names[m[0]], k): v for k, v in state.items()}
    for name in [name for name in state if ".to_q." in name]:
        parts = [state.pop(name.replace("to_q", f"to_{each}")) for each in "qkv"]
        state[name.replace("to_q", "qkv")] = torch.cat(parts)
    return state


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.slow_except(kind=["z_image"])
def test_a_single_file_replaces_the_denoiser(release, tmp_path, kind, caplog):
    pipe, path = stock_pipeline(release(kind)), tmp_path / "model.safetensors"
    state = (pipe.unet if kind == "sdxl" else pipe.transformer).state_dict()
    for tensor in state.values():
        tensor += 0.05 * torch.randn_like(tensor)
    state = {sdxl_name(name): v for name, v in state.items()} if kind == "sdxl" else state
    save_file(z_image_original(state) if kind == "z_image" else state, path)
    ours = stillhouse.load(release(kind), transformer=path).generate(APPLE, steps=2, **SIZE)
    assert "no place" not in caplog.text
    assert gap(ours, theirs(pipe, APPLE, num_inference_steps=2)) < TOLERANCE


@pytest.mark.parametrize(
    ("kind", "path", "change", "says"),
    [
        ("flux_dev", "model_index.json", {"_class_name": "FluxKontextPipeline"}, "a FluxKontext"),
        ("flux_dev", "transformer/config.json", {"in_channels": 16, "out_channels": 8}, "Canny"),
        ("sd3.5", "model_index.json", {"controlnet": ["diffusers", "SD3ControlNet"]}, "ControlNet"),
        ("sdxl", "model_index.json", {"text_encoder": [None, None]}, "not supported"),
        ("sdxl", "unet/config.json", {"in_channels": 9}, "inpainting"),
        ("sdxl", "unet/config.json", {"time_cond_proj_dim": 8}, "time embedding"),
        ("sana", "transformer/config.json", {"guidance_embeds": True}, "Sana Sprint"),
        ("z_image", "transformer/config.json", {"siglip_feat_dim": 8}, "Omni"),
    ],
)
def test_a_related_pipeline_is_refused_by_name(release, tmp_path, kind, path, change, says):
    folder = shutil.copytree(release(kind), tmp_path / "odd")
    (folder / path).write_text(json.dumps(json.loads((folder / path).read_text()) | change))
    with pytest.raises(UserError, match=says):
        stillhouse.load(folder)


@pytest.mark.parametrize(
    ("kind", "prompt", "settings", "says"),
    [
        ("sd3.5", "a", {"width": 200}, "pos_embed_max_size allows"),
        ("z_image", "a", {"width": 272}, "axes_lens allows"),
        ("z_image", "a" * 100, {}, "102 tokens"),
        ("sana", "a", {"guidance": 0.5, "negative_prompt": "b"}, "a guidance above 1"),
    ],
)
def test_a_call_that_the_model_cannot_answer_is_refused(release, kind, prompt, settings, says):
    with pytest.raises(UserError, match=says):
        stillhouse.load(release(kind)).generate(prompt, steps=1, **SIZE | settings)
