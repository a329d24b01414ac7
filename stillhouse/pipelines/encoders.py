"""The frozen models between a user's pixels and words and a denoiser. Each loads on first use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from ..base import files, hub
from ..base.errors import UserError
from ..base.extras import need
from ..base.links import PRETRAINED, Link
from ..data.batch import padded

ENCODING_PARTS = ("vae", "text_encoder")
_PIXELS_PER_PASS = 1 << 20  # of the VAE
_CACHE_BYTES = 256 << 20


def link_to(name: str, revision: str | None = None) -> Link:
    """To a diffusers pipeline, or to a text encoder of transformers."""
    folder, commit = hub.locate(name, revision)
    parts = [folder / part for part in ENCODING_PARTS] if _is_pipeline(folder) else [folder]
    weights = [hub.weight_files(part) for part in parts]
    paths = [path for part in weights for path in part]
    whole = all(weights) and all(path.exists() for path in paths)
    reference = PRETRAINED + (name if commit else str(folder))
    return Link(reference, commit, files.digest(paths) if whole else None, hub.licence_of(folder))


def folder_of(link: Link) -> Path:
    if link.copy and Path(link.copy).is_dir():
        return Path(link.copy)
    name = link.reference.removeprefix(PRETRAINED)
    if link.digest and not link.revision and link_to(name).digest not in (None, link.digest):
        raise UserError(f"The encoders in {name} have changed since they were used here.")
    return hub.locate(name, link.revision)[0]


def _is_pipeline(folder: Path) -> bool:
    return (folder / hub.INDEX).is_file()


def _in_passes(images: Tensor, factor: int) -> tuple[Tensor, ...]:
    return tuple(images.split(max(_PIXELS_PER_PASS // (images[0, 0].numel() * factor**2), 1)))


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Without progress bars, with short errors, and without a draw from torch's generator."""
    bars = need("transformers").utils.logging
    shown = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # each library and file format has kinds of its own
        raise UserError(f"Cannot load {folder}: {str(error).strip().splitlines()[0]}") from None
    finally:
        if shown:
            bars.enable_progress_bar()


class Encoders:
    """A pipeline's VAE and text encoder, or a text encoder alone. None of it feels autocast."""

    def __init__(self, link: Link, device: torch.device) -> None:
        self.link, self.device = link, device
        self._texts: dict[str, Tensor] = {}
        self._cached_bytes = 0

    @cached_property
    def folder(self) -> Path:
        return folder_of(self.link)

    @cached_property
    def _parts(self) -> dict[str, str]:
        return hub.components(self.folder) if _is_pipeline(self.folder) else {}

    @property
    def has_vae(self) -> bool:
        return "vae" in self._parts

    @property
    def _is_qwen(self) -> bool:
        return self._parts.get("vae") == "AutoencoderKLQwenImage"

    @property
    def negative_prompt(self) -> str:
        return " " if self._is_qwen else ""

    @cached_property
    def factor(self) -> int:
        """Pixels to a latent, along each side."""
        if not self.has_vae:
            return 1
        config = files.read_json(self.folder / "vae" / "config.json")
        if self._is_qwen:
            return int(2 ** len(config["temperal_downsample"]))
        return int(2 ** (len(config["block_out_channels"]) - 1))

    def latent_shape(self, pixels: Sequence[int]) -> tuple[int, ...]:
        if not self.has_vae:
            return tuple(pixels)
        channels, height, width = pixels
        config = files.read_json(self.folder / "vae" / "config.json")
        if channels != config.get("in_channels", 3) or height % self.factor or width % self.factor:
            raise UserError(
                f"The VAE of {self.link.reference} does not fit the data: it takes colour images "
                f"whose sides are multiples of {self.factor}, not {list(pixels)}.\nUse dset=images "
                "on a folder from `stillhouse prepare images`, or dset=dummy."
            )
        channels = config.get("z_dim") or config.get("latent_channels", 4)
        return channels, height // self.factor, width // self.factor

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield

    def encode(self, pixels: Tensor) -> Tensor:
        """[B, 3, H, W] in [-1, 1] -> the normalised mean of the posterior."""
        if not self.has_vae:
            return pixels
        if len(batches := _in_passes(pixels, 1)) > 1:
            return torch.cat([self.encode(batch) for batch in batches])
        vae, mean, deviation = self._vae
        with self._running():
            pixels = pixels.to(self.device)
            latents = vae.encode(pixels[:, :, None] if self._is_qwen else pixels).latent_dist.mode()
            normalised: Tensor = (
                (latents[:, :, 0] if self._is_qwen else latents) - mean
            ) / deviation
            return normalised

    def decode(self, latents: Tensor) -> Tensor:
        if not self.has_vae:
            return latents
        if len(batches := _in_passes(latents, self.factor)) > 1:
            return torch.cat([self.decode(batch) for batch in batches])
        vae, mean, deviation = self._vae
        with self._running():
            latents = latents.to(self.device).float() * deviation + mean
            pixels: Tensor = vae.decode(latents[:, :, None] if self._is_qwen else latents).sample
            return pixels[:, :, 0] if self._is_qwen else pixels

    @cached_property
    def _vae(self) -> tuple[Any, Tensor, Tensor]:
        vae = self._load("diffusers", "vae").float()
        if self._is_qwen:
            mean, deviation = vae.config.latents_mean, vae.config.latents_std
        else:
            mean, deviation = 0.0, 1 / vae.config.scaling_factor
        shift, scale = (
            torch.tensor(v, device=self.device).view(-1, 1, 1) for v in (mean, deviation)
        )
        return vae, shift, scale

    def embed(self, prompts: Sequence[str]) -> Tensor:
        """[B, L, D], with rows of zeros as padding."""
        return padded([self.embed_one(prompt) for prompt in prompts]).to(self.device)

    def embed_one(self, prompt: str) -> Tensor:
        """[L, D] on the CPU. Each text is embedded alone, so no batch changes its last bits."""
        if (text := self._texts.get(prompt)) is None:
            with self._running():
                text = self._embed(prompt).cpu()
            if self._cached_bytes < _CACHE_BYTES:
                self._texts[prompt] = text
                self._cached_bytes += text.nbytes
        return text

    def unload_text_encoder(self) -> None:
        vars(self).pop("_reader", None)

    def _embed(self, prompt: str) -> Tensor:
        tokenizer, model = self._reader
        if self._is_qwen:  # its pipeline knows the template around a prompt
            stock = need("diffusers").QwenImagePipeline(None, None, model, tokenizer, None)
            embedded, _ = stock.encode_prompt(prompt, self.device, max_sequence_length=512)
        else:
            padding = "max_length" if self._parts else False  # Stable Diffusion's, with no mask
            tokens = tokenizer(prompt, padding=padding, truncation=True, return_tensors="pt")
            embedded = model(input_ids=tokens.input_ids.to(self.device)).last_hidden_state
        return cast(Tensor, embedded[0])

    @cached_property
    def _reader(self) -> tuple[Any, Any]:
        library = need("transformers")
        if self._parts:
            tokenizer = self._load("transformers", "tokenizer")
            return tokenizer, self._load("transformers", "text_encoder")
        with loading(self.folder):
            tokenizer = library.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            model = library.AutoModelForTextEncoding.from_pretrained(
                self.folder, trust_remote_code=False
            )
        return tokenizer, model.requires_grad_(False).to(self.device)

    def _load(self, library: str, part: str) -> Any:
        kind, folder = getattr(need(library), self._parts.get(part, ""), None), self.folder / part
        if kind is None or not folder.is_dir():
            raise UserError(f"{self.folder} has no {part} that {library} can load.")
        half = any(".fp16." in path.name for path in hub.weight_files(folder))
        with loading(folder):
            loaded = kind.from_pretrained(folder, **({"variant": "fp16"} if half else {}))
        if part == "tokenizer":
            return loaded
        if self.device.type == "cpu" and loaded.dtype == torch.float16:
            loaded = loaded.float()
        return loaded.requires_grad_(False).eval().to(self.device)
