"""The frozen models between a user's pixels and words and a denoiser. Each loads on first use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from ..base import files, hub, reading
from ..base.errors import UserError
from ..base.extras import need, quiet_transformers
from ..base.links import PRETRAINED, Link
from ..base.rng import send
from ..data.batch import padded
from .autoencoder import WAN, Autoencoder, frozen_pass
from .weights import fill, read_weights

ENCODING_PARTS = ("vae", "text_encoder")
TEXT_PART = "text_encoder."  # of MusicGen's file
_MAX_TOKENS = 512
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
    def empty_prompt(self) -> str:
        return " " if self._is_qwen else ""

    @cached_property
    def vae(self) -> Autoencoder | None:
        if not self.has_vae:
            return None
        config = reading.read_json(self.folder / "vae" / "config.json")
        load = partial(self._load, "diffusers", "vae")
        return Autoencoder(self._parts["vae"], config, load, self.link.reference, self.device)

    @property
    def factor(self) -> int:
        return self.vae.factor if self.vae else 1

    @property
    def time_factor(self) -> int:
        return self.vae.time_factor if self.vae else 1

    def pixel_frames(self, latent_frames: int) -> int:
        """The first frame has a latent of its own."""
        return (latent_frames - 1) * self.time_factor + 1

    def latent_shape(self, pixels: Sequence[int]) -> tuple[int, ...]:
        return self.vae.latent_shape(pixels) if self.vae else tuple(pixels)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.vae.encode(pixels) if self.vae else pixels

    def decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents) if self.vae else latents

    def decode_chunks(self, chunks: Iterator[Tensor]) -> Iterator[Tensor]:
        return self.vae.decode_chunks(chunks) if self.vae else chunks

    def embed(self, prompts: Sequence[str]) -> Tensor:
        """[B, L, D], with rows of zeros as padding."""
        return send(padded([self.embed_one(prompt) for prompt in prompts]), self.device)

    def embed_one(self, prompt: str) -> Tensor:
        """[L, D] on the CPU. Each text is embedded alone, so no batch changes its last bits."""
        if (text := self._texts.get(prompt)) is None:
            with frozen_pass(self.device):
                text = self._embed(prompt).cpu()
            if self._cached_bytes < _CACHE_BYTES:
                self._texts[prompt] = text
                self._cached_bytes += text.nbytes
        return text

    def unload_text_encoder(self) -> None:
        vars(self).pop("reader", None)

    def _embed(self, prompt: str) -> Tensor:
        tokenizer, model = self.reader
        if self._is_qwen:  # its pipeline knows the template around a prompt
            stock = need("diffusers").QwenImagePipeline(None, None, model, tokenizer, None)
            embedded, _ = stock.encode_prompt(prompt, self.device, max_sequence_length=_MAX_TOKENS)
        elif self._parts.get("vae") == WAN:
            prompt = need("diffusers.pipelines.wan.pipeline_wan").prompt_clean(prompt)
            tokens = tokenizer(prompt, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
            embedded = model(input_ids=tokens.input_ids.to(self.device)).last_hidden_state
        else:
            padding = "max_length" if self._parts else False  # Stable Diffusion's, with no mask
            tokens = tokenizer(prompt, padding=padding, truncation=True, return_tensors="pt")
            embedded = model(input_ids=tokens.input_ids.to(self.device)).last_hidden_state
        return cast(Tensor, embedded[0])

    @cached_property
    def reader(self) -> tuple[Any, Any]:
        library = need("transformers")
        if self._parts:
            tokenizer = self._load("transformers", "tokenizer")
            return tokenizer, self._load("transformers", "text_encoder")
        with loading(self.folder), quiet_transformers():
            tokenizer = library.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            if hub.model_type(self.folder) in hub.MUSICGEN:
                model = self._inside_musicgen(library)
            else:
                model = library.AutoModelForTextEncoding.from_pretrained(
                    self.folder, trust_remote_code=False
                )
        return tokenizer, model.requires_grad_(False).to(self.device)

    def _inside_musicgen(self, library: Any) -> Any:
        config = library.AutoConfig.from_pretrained(self.folder).text_encoder
        model = library.AutoModelForTextEncoding.from_config(config, dtype=torch.float32)
        names, weights = model.state_dict(keep_vars=True), {}
        for path in hub.weight_files(self.folder):
            for name, tensor in read_weights(path, lambda name: name.startswith(TEXT_PART)):
                weights[names[name.removeprefix(TEXT_PART)]] = tensor  # a tied one has any name
        fill(model, ((name, weights[p]) for name, p in names.items() if p in weights), self.folder)
        return model.eval()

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
