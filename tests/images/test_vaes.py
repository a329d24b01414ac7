"""Other VAEs than the usual one of a pipeline."""

import json
import shutil

import diffusers
import pytest
import torch
from toys import stock_images, with_part

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.models.autoencoder import Autoencoder
from stillhouse.models.encoders import Encoders, link_to


def assert_as_stock(folder):
    stock, size = diffusers.DiffusionPipeline.from_pretrained(folder), {"height": 16, "width": 24}
    expected = stock_images(stock, "a cat", num_inference_steps=2, **size)
    found = stillhouse.load(folder).generate("a cat", steps=2, **size)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    assert expected.std() > 0.02


def shifted_vae(pipeline):
    return diffusers.AutoencoderKL.from_pretrained(pipeline("sd") / "vae", shift_factor=0.4)


@torch.no_grad()
def test_taesd_decodes_and_encodes(pipeline, tmp_path):
    torch.manual_seed(0)
    vae = diffusers.AutoencoderTiny(
        encoder_block_out_channels=(8, 8),
        decoder_block_out_channels=(8, 8),
        num_encoder_blocks=(1, 1),
        num_decoder_blocks=(1, 1),
    )
    assert_as_stock(folder := with_part(pipeline("sd"), tmp_path / "taesd", "vae", vae))
    encoders, pixels = Encoders(link_to(str(folder)), CPU), torch.rand(2, 3, 16, 24)
    torch.testing.assert_close(encoders.encode(pixels), vae.encode(pixels).latents)
    assert encoders.latent_shape((3, 16, 24)) == (4, 8, 12)


@pytest.mark.slow
def test_an_asymmetric_vae_decodes(pipeline, tmp_path):
    torch.manual_seed(0)
    vae = diffusers.AsymmetricAutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        down_block_out_channels=(8, 8),
        up_block_out_channels=(8, 8),
        norm_num_groups=4,
    )
    assert_as_stock(with_part(pipeline("sd"), tmp_path / "model", "vae", vae))


@torch.no_grad()
def test_latents_are_shifted_and_then_scaled(pipeline):
    vae, pixels = shifted_vae(pipeline), torch.rand(2, 3, 16, 24)
    ours, raw = Autoencoder(dict(vae.config), lambda: vae, "", CPU), vae.encode(pixels).latent_dist
    latents = ours.encode(pixels)
    torch.testing.assert_close(latents, (raw.mean - 0.4) * vae.config.scaling_factor)
    torch.testing.assert_close(ours.decode(latents), vae.decode(raw.mean).sample, atol=1e-4, rtol=0)


def test_stable_diffusion_says_that_its_pipeline_applies_no_shift(pipeline, tmp_path, caplog):
    assert_as_stock(with_part(pipeline("sd"), tmp_path / "model", "vae", shifted_vae(pipeline)))
    assert caplog.text.count("shift_factor=0.4") == 1


@pytest.mark.parametrize(("kind", "name"), [("sd", "VQModel"), ("qwen", "AutoencoderTiny")])
def test_an_unknown_vae_is_named(pipeline, tmp_path, kind, name):
    folder = shutil.copytree(pipeline(kind), tmp_path / "odd")
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"vae": ["diffusers", name]}))
    with pytest.raises(UserError, match=f"{name}, which is not supported"):
        stillhouse.load(folder).generate("a cat")
