"""The frozen models between a user's pixels and words and a denoiser. Each loads on first use."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..base import files, hub, model_folders, reading
from ..base.condition import Condition
from ..base.errors import UserError
from ..base.extras import install_command, need, quiet_transformers
from ..base.links import PRETRAINED, Link
from ..base.rng import send
from .autoencoder import Autoencoder, frozen_pass
from .diffusers_family import DiffusersFamily
from .family import FAMILIES, ModelFamily, family_of_release
from .weights import copied_to

logger = logging.getLogger(__name__)

_OTHER_PIPELINES = "text_unet"  # their encoders are read as Stable Diffusion's
_CACHE_BYTES = 256 << 20
RESIDENT_BYTES = 1 << 30  # the largest text encoder that stays on a device which trains


def link_to(name: str, revision: str | None = None) -> Link:
    """Make a link to the encoders of a diffusers pipeline, or to a text encoder of transformers."""
    folder, commit = hub.locate(name, revision)
    parts = [folder]
    if _is_pipeline(folder):
        names = filter(model_folders.components(folder).__contains__, _owner(folder).encoder_parts)
        parts = [folder / part for part in names if not part.startswith("tokenizer")]
    weights = [model_folders.weight_files(part) for part in parts]
    paths = [path for part in weights for path in part]
    whole = paths and all(weights) and all(path.exists() for path in paths)
    reference = PRETRAINED + (name if commit else str(folder))
    return Link(
        reference, commit, files.digest(paths) if whole else None, model_folders.licence_of(folder)
    )


def folder_of(link: Link) -> Path:
    if link.copy and Path(link.copy).is_dir():
        return Path(link.copy)
    name = link.reference.removeprefix(PRETRAINED)
    if link.digest and not link.revision and link_to(name).digest not in (None, link.digest):
        raise UserError(f"The encoders in {name} have changed since they were used here.")
    return hub.locate(name, link.revision)[0]


def _is_pipeline(folder: Path) -> bool:
    return (folder / model_folders.INDEX).is_file()


def _owner(folder: Path) -> ModelFamily:
    """The family that knows a folder's encoders. A plain one reads a text encoder alone."""
    if (family := family_of_release(folder)) or not _is_pipeline(folder):
        return family or ModelFamily()
    parts = model_folders.components(folder)  # of a variant, such as one with a second expert
    alike = (
        f
        for f in FAMILIES.values()
        if isinstance(f, DiffusersFamily)
        and (f.has_denoiser(parts) or parts.get(f.part) in f.exported_classes)
    )
    return min(
        alike,
        key=lambda family: len(parts.keys() ^ set(family.encoder_parts)),
        default=FAMILIES[_OTHER_PIPELINES],
    )


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Load a model with no progress bar, short errors, and no draw from torch's generator."""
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


def _fixed(prompt: str) -> str:
    """Repair a prompt's encoding, quotes and full-width characters, as pipelines do with ftfy."""
    try:
        return str(need("ftfy").fix_text(prompt))
    except ModuleNotFoundError:  # they go on without it too
        if not prompt.isascii():
            _warn_of_no_ftfy()
        return prompt


@cache
def _warn_of_no_ftfy() -> None:
    logger.warning(
        "ftfy is not installed, so prompts with curly quotes or full-width characters are not "
        "read as this model was trained to read them. Run: %s",
        install_command("vision"),
    )


class Encoders:
    """A pipeline's VAE and text encoder, or a text encoder alone. Autocast affects neither.

    With `offload`, a large text encoder waits on the host, and visits the device for new prompts.
    With `fix_prompts`, prompts pass through ftfy if they do in the pipeline.
    With `widen_text`, a pipeline's text encoders load in float32, however they are stored.
    A `vae` serves beside a text encoder that has none.
    """

    def __init__(
        self,
        link: Link,
        device: torch.device,
        offload: bool = False,
        text_dtype: torch.dtype | None = None,
        fix_prompts: bool = True,
        widen_text: bool = False,
        vae: Autoencoder | None = None,
    ) -> None:
        self._own_vae = vae
        self.link, self.device, self.offload, self.text_dtype = link, device, offload, text_dtype
        self._texts: dict[tuple[str, bool], Condition] = {}  # by prompt, and if it is a negative
        self._cached_bytes, self._may_fix_prompts = 0, fix_prompts
        self._text_options = {"dtype": torch.float32} if widen_text else {}

    @cached_property
    def folder(self) -> Path:
        return folder_of(self.link)

    @cached_property
    def _parts(self) -> dict[str, str]:
        return model_folders.components(self.folder) if _is_pipeline(self.folder) else {}

    @property
    def has_vae(self) -> bool:
        return bool(self._own_vae) or "vae" in self._parts

    def lacks(self, part: str) -> bool:
        return part not in self._parts

    @cached_property
    def _family(self) -> ModelFamily:
        return _owner(self.folder)

    @property
    def empty_prompt(self) -> str:
        return self._family.empty_prompt

    @property
    def fixes_prompts(self) -> bool:
        return self._may_fix_prompts and self._family.fixes_prompts

    @property
    def text_width(self) -> int:
        return self.embed_one("")["text"].shape[-1]

    @cached_property
    def vae(self) -> Autoencoder | None:
        if self._own_vae or not self.has_vae:
            return self._own_vae
        if (name := self._parts["vae"]) not in (known := self._family.Autoencoder.classes):
            raise UserError(
                f"{self.link.reference} has the VAE {name}, which is not supported in this "
                f"pipeline. These are: {', '.join(known)}."
            )
        config = reading.read_json(self.folder / "vae" / "config.json")
        load = partial(self._load, "diffusers", "vae")
        return self._family.Autoencoder(config, load, self.link.reference, self.device)

    @property
    def factor(self) -> int:
        return self.vae.factor if self.vae else 1

    @property
    def time_factor(self) -> int:
        return self.vae.time_factor if self.vae else 1

    def pixel_frames(self, latent_frames: int) -> int:
        """The number of frames that latent frames decode to. The first has a latent of its own."""
        return (latent_frames - 1) * self.time_factor + 1

    def latent_shape(self, pixels: Sequence[int]) -> tuple[int, ...]:
        return self.vae.latent_shape(pixels) if self.vae else tuple(pixels)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.vae.encode(pixels) if self.vae else pixels

    def decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents) if self.vae else latents

    def decode_chunks(self, chunks: Iterator[Tensor]) -> Iterator[Tensor]:
        return self.vae.decode_chunks(chunks) if self.vae else chunks

    def embed(self, prompts: Sequence[str]) -> Condition:
        """Encode prompts as one batch on the device, in float32."""
        return Condition.cat([cond.float() for cond in self.embed_each(prompts)]).to(self.device)

    def embed_one(self, prompt: str) -> Condition:
        return self.embed_each([prompt])[0]

    def embed_negative(self, prompt: str | None) -> Condition:
        """Encode a negative prompt, or for None the empty one, as a row on the CPU."""
        return self.embed_each([self.empty_prompt if prompt is None else prompt], negative=True)[0]

    def embed_each(self, prompts: Sequence[str], negative: bool = False) -> list[Condition]:
        """Encode prompts as rows on the CPU. Each is encoded alone, so no batch changes a bit."""
        found = {p: self._texts[p, negative] for p in prompts if (p, negative) in self._texts}
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in found]:
            with frozen_pass(self.device), ExitStack() as visits:
                for part in self.reader.values():
                    if isinstance(part, nn.Module) and self._waits_on_host(part):
                        visits.enter_context(copied_to(part, self.device))
                found |= {prompt: self._encode_prompt(prompt, negative) for prompt in new}
        return [found[prompt] for prompt in prompts]

    def _encode_prompt(self, prompt: str, negative: bool) -> Condition:
        text = _fixed(prompt) if self.fixes_prompts else prompt
        encode = self._family.encode_negative if negative else self._family.encode_prompt
        cond = encode(self.reader, text, self.device).map(Tensor.cpu)
        if self._cached_bytes < _CACHE_BYTES:
            self._texts[prompt, negative] = cond
            self._cached_bytes += sum(tensor.nbytes for tensor in cond.tensors.values())
        return cond

    def timed(self, cond: Condition, seconds: Sequence[tuple[float, float]]) -> Condition:
        """Add each clip's start and its recording's duration, if the pipeline takes them."""
        if not self._family.takes_seconds:
            return cond
        with frozen_pass(self.device):
            given = send(torch.tensor(seconds, dtype=torch.float32), self.device)
            return cond.replace(**self._family.encode_seconds(self.reader, given)).float()

    def embed_pictures(self, pictures: Sequence[Any]) -> Tensor:
        """The image encoder's last states but one, [B, L, D], for some of Pillow's pictures."""
        processor, encoder = self._viewer
        with frozen_pass(self.device), ExitStack() as visit:
            if self._waits_on_host(encoder):
                visit.enter_context(copied_to(encoder, self.device))
            each = (processor(images=p, return_tensors="pt").to(self.device) for p in pictures)
            states = [encoder(**x, output_hidden_states=True).hidden_states[-2] for x in each]
        return torch.cat(states).float()

    @cached_property
    def _viewer(self) -> tuple[Any, Any]:
        if not {"image_processor", "image_encoder"} <= self._parts.keys():
            raise UserError(f"{self.link.reference} has no image_encoder with an image_processor.")
        with loading(self.folder / "image_processor"):
            # Pillow's backend, which needs no torchvision.
            load = need("transformers").CLIPImageProcessorPil.from_pretrained
            processor = load(self.folder / "image_processor")
        return processor, self._load("transformers", "image_encoder")

    def load(self, text: bool, pixels: bool) -> list[Any]:
        """Load the text encoder, the VAE or both now, and not on their first use."""
        return [text and self.reader, pixels and self.vae and self.vae.network]

    def unload_text_encoder(self) -> None:
        vars(self).pop("reader", None)

    @cached_property
    def reader(self) -> dict[str, Any]:
        """The tokenizers and text encoders, by their names in a pipeline."""
        if self._parts:
            names = (n for n in self._family.encoder_parts if n != "vae" and n in self._parts)
            own = self._family.diffusers_parts
            return {n: self._load("diffusers" if n in own else "transformers", n) for n in names}
        load_tokenizer = need("transformers").AutoTokenizer.from_pretrained
        with loading(self.folder), quiet_transformers():
            tokenizer = load_tokenizer(self.folder, trust_remote_code=False)
            model = self._family.load_text_encoder(self.folder)
        return {"tokenizer": tokenizer, "text_encoder": self._placed(model)}

    def _placed(self, text_encoder: nn.Module) -> nn.Module:
        """Freeze a text encoder, round it to `text_dtype`, and put it where it waits."""
        text_encoder.requires_grad_(False)
        for parameter in text_encoder.parameters() if self.text_dtype else ():
            parameter.data = parameter.to(self.text_dtype)  # buffers, such as RoPE's, stay exact
        if not self._waits_on_host(text_encoder):
            return text_encoder.to(self.device)
        buffers = set(text_encoder.buffers())
        text_encoder._apply(lambda tensor: tensor.to(self.device) if tensor in buffers else tensor)
        return text_encoder

    def _waits_on_host(self, text_encoder: nn.Module) -> bool:
        return self.offload and sum(p.nbytes for p in text_encoder.parameters()) > RESIDENT_BYTES

    def _load(self, library: str, part: str) -> Any:
        kind, folder = getattr(need(library), self._parts.get(part, ""), None), self.folder / part
        if kind is None or not folder.is_dir():
            raise UserError(f"{self.folder} has no {part} that {library} can load.")
        options: dict[str, Any] = dict(self._text_options if "text_encoder" in part else {})
        if variant := model_folders.variant_of(model_folders.weights_in(folder)):
            options["variant"] = variant
        with loading(folder):
            loaded = kind.from_pretrained(folder, **options)
        if part.startswith("tokenizer"):
            return loaded
        if self.device.type == "cpu" and loaded.dtype == torch.float16:
            loaded = loaded.float()
        if part == "vae":
            return loaded.requires_grad_(False).eval().to(self.device)
        return self._placed(loaded.eval())
