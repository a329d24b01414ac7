"""Tiny random instances of released pipelines, in the hub's layout, and folders of pictures."""

import contextlib
import json
import re
import shutil

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

from stillhouse.cards.references import resolve
from stillhouse.cards.toys import toys
from stillhouse.exporting.folder import export

UNET = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 60), "blue": (30, 40, 220)}


def ddpm(**scheduler):
    unet = diffusers.UNet2DModel(
        sample_size=16,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **UNET,
    )
    return diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler(clip_sample=False, **scheduler))


def clip():
    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    vocab = {word: i for i, word in enumerate(words)}
    config = transformers.CLIPTextConfig(
        vocab_size=len(words),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=len(words) - 2,
        eos_token_id=len(words) - 1,
    )
    tokenizer = transformers.CLIPTokenizer(vocab=vocab, merges=[], model_max_length=77)
    return tokenizer, transformers.CLIPTextModel(config)


def stable_diffusion(**scheduler):
    tokenizer, text_encoder = clip()
    return diffusers.StableDiffusionPipeline(
        tokenizer=tokenizer,
        text_encoder=text_encoder,
        vae=diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            **UNET,
        ),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            cross_attention_dim=16,
            attention_head_dim=2,
            **UNET,
        ),
        scheduler=diffusers.DDIMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            clip_sample=False,
            steps_offset=1,
            **scheduler,
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def write_pipeline(kind, folder):
    makers = {"ddpm": ddpm, "sd": stable_diffusion}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        settings = {"prediction_type": "v_prediction"} if kind.endswith("_v") else {}
        makers[kind.removesuffix("_v")](**settings).save_pretrained(folder, max_shard_size="60KB")
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n# A toy\n")


def with_part(source, folder, name, part):
    """Copy a pipeline, with another model or scheduler of diffusers as its part `name`."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns(name))
    part.save_pretrained(folder / name)
    index = json.loads((folder / "model_index.json").read_text())
    index[name] = ["diffusers", type(part).__name__]
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder


def with_scheduler(source, folder, name, **changes):
    scheduler = getattr(diffusers, name).from_pretrained(source / "scheduler", **changes)
    return with_part(source, folder, "scheduler", scheduler)


def write_text_encoder(folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        pipe = toys()["toy-wan"]()
    pipe.text_encoder.save_pretrained(folder)
    pipe.tokenizer.save_pretrained(folder)
    return folder


def write_pictures(folder, count=12, side=20):
    """Plain colours with a little grain, and a metadata.jsonl that names each colour."""
    folder.mkdir(parents=True)
    rng, rows = np.random.default_rng(0), []
    for i in range(count):
        name, colour = list(COLOURS.items())[i % 3]
        pixels = np.add(colour, rng.integers(-20, 20, (side, side + i % 5, 3))).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{i:05d}.png")
        rows.append({"file_name": f"{i:05d}.png", "text": f"a {name} square" + "!" * (i % 2)})
    (folder / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def picture(height=20, width=28, seed=0):
    levels = torch.randint(256, (height, width, 3), generator=torch.Generator().manual_seed(seed))
    return Image.fromarray(levels.byte().numpy())


def exported_samples(reference, out):
    """Export a model, and run its README: the stock pipeline's sample in [-1, 1], and ours."""
    export(resolve(reference), out)
    stock, own = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    stock = stock.replace("generator=", 'output_type="np", generator=').split("\nimages[0]")[0]
    if "first_frame.png" in stock:
        picture().save(out / "first_frame.png")
    with contextlib.chdir(out):
        exec(stock, theirs := {})
        exec(own, ours := {})
    name = "videos" if "videos" in ours else "images"
    return torch.from_numpy(theirs[name]).movedim(-1, 1) * 2 - 1, ours[name]


def stock_images(pipe, *prompts, **settings):
    pipe.set_progress_bar_config(disable=True)
    images = pipe(*prompts, generator=torch.manual_seed(0), output_type="np", **settings).images
    return torch.from_numpy(images).permute(0, 3, 1, 2) * 2 - 1
