"""Inference with a codec, and with a diffusion decoder for its codes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..base.finite import check_output, checked
from ..base.rng import Rng
from ..base.schema import parse
from ..cards.card import ModelCard
from ..cards.saved import SavedModel
from ..models.audio.codec import Codec
from ..models.audio_family import CODECS, audio_model
from ..models.weights import fill, materialise
from ..sampling.ancestral import AncestralSampler
from .sizes import is_count

if TYPE_CHECKING:
    from ..models.audio.band_denoiser import BandDenoiser

Band = tuple["BandDenoiser", AncestralSampler]


def load_audio_model(
    saved: SavedModel, device: torch.device, dtype: torch.dtype = torch.float32
) -> Any:
    """Load an audio model, frozen. Buffers, such as our own codebooks, stay in float32."""
    model = audio_model(saved.card.model_family, saved.card.model_config)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    for name in getattr(model, "cast_whole", ()):
        model.get_submodule(name).to(dtype)
    materialise(model, device)
    fill(model, saved.tensors(), saved.weights)
    return model.requires_grad_(False).eval()


def load_codec(saved: SavedModel, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    """Load a codec for inference. It refuses non-finite latents, which codes would hide."""
    codec = load_audio_model(saved, device, dtype)
    for part in codec.children():
        part.register_forward_hook(check_output)
    return codec


class CodesPipeline:
    """The base of the codec and decoder pipelines: the codec's rates, and its encoder."""

    def __init__(self, codec: Codec, card: ModelCard, device: torch.device) -> None:
        self.codec, self.card, self.device = codec, card, device
        self.sample_rate, self.channels = codec.sample_rate, codec.channels
        self.frame_rate, self.num_codebooks = codec.frame_rate, codec.num_codebooks
        self.cardinality = codec.cardinality

    @torch.no_grad()
    def encode(self, wav: Tensor) -> Tensor:
        """Encode floats [B, C, T] at `sample_rate`, of any length, into codes [B, K, frames]."""
        wav = torch.as_tensor(wav)
        if wav.ndim != 3 or wav.shape[1] != self.channels or not wav.is_floating_point():
            raise UserError(
                f"encode takes floats [B, {self.channels}, T], not {wav.dtype} {list(wav.shape)}."
            )
        if not wav.isfinite().all():
            raise UserError("encode takes finite floats, and was given NaN or infinity.")
        if not wav.numel():
            frames = -(-wav.shape[2] // self.codec.hop)
            return torch.zeros(len(wav), self.num_codebooks, frames, device=self.device).long()
        return self.codec.encode(wav.to(next(self.codec.parameters())), self.num_codebooks)

    def _checked(self, codes: Tensor) -> Tensor:
        codes = torch.as_tensor(codes)
        if (
            codes.ndim != 3
            or not 0 < codes.shape[1] <= self.num_codebooks
            or codes.is_floating_point()
        ):
            raise UserError(
                f"decode takes integers [B, at most {self.num_codebooks}, frames], not "
                f"{codes.dtype} {list(codes.shape)}."
            )
        codes = codes.to(self.device, torch.int64)
        if ((codes < 0) | (codes >= self.cardinality)).any():
            raise UserError(f"A code is out of range: codes are from 0 to {self.cardinality - 1}.")
        return codes

    def _nothing(self, codes: Tensor) -> Tensor:
        length = codes.shape[2] * self.codec.hop
        return torch.zeros(len(codes), self.channels, length, device=self.device)


class CodecPipeline(CodesPipeline):
    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        """Decode the first K codebooks [B, K, frames] into whole frames [B, C, T] in [-1, 1]."""
        codes = self._checked(codes)
        return self.codec.decode(codes).clamp(-1, 1) if codes.numel() else self._nothing(codes)


class DecoderPipeline(CodesPipeline):
    def __init__(
        self, bands: Sequence[Band], codec: Codec, card: ModelCard, device: torch.device
    ) -> None:
        super().__init__(codec, card, device)
        self.bands = bands
        self.num_codebooks = bands[0][0].config.codebooks or codec.num_codebooks

    @torch.no_grad()
    def decode(
        self,
        codes: Tensor,
        seed: int = 0,
        steps: int | None = None,
        temperature: float | None = None,
    ) -> Tensor:
        """Decode codes [B, K, frames] into [B, C, T] by diffusion. None is the card's setting."""
        if steps is not None and not is_count(steps):
            raise UserError(f"steps={steps!r} must be a whole number of at least 1.")
        if temperature is not None and not 0 <= temperature < math.inf:
            raise UserError(f"temperature={temperature!r} must be a number of at least 0.")
        if not (codes := self._checked(codes)).numel():
            return self._nothing(codes)
        asked = {"steps": steps, "temperature": temperature}
        changes: dict[str, Any] = {key: value for key, value in asked.items() if value is not None}
        bands = [(model, replace(own, **changes)) for model, own in self.bands]
        rng = Rng(int(seed), "sample", rows=range(len(codes)), device=self.device)
        return checked(decode_by_diffusion(bands, self.codec, codes, rng)).clamp(-1, 1)


def decode_by_diffusion(
    bands: Sequence[Band], codec: Codec, codes: Tensor, rng: Rng, match: bool = True
) -> Tensor:
    """Decode codes by sampling each band and summing them.

    With `match`, the sum gets the spectrum that the codec gives those bands, if a model takes it.
    """
    filters = need("..models.audio.bands", __package__)
    length, parts = codes.shape[2] * codec.hop, []
    for model, sampler in bands:
        condition, own = model.condition_on(codec, codes), rng.fork(model.config.idx_band)
        parts.append(model.restored(sampler(model, condition, length, own), condition))
    wav = torch.stack(parts).sum(dim=0)
    if not (match and any(model.takes_codecs_levels for model, _ in bands)):
        return wav
    coded = filters.split_bands(codec.decode(codes), codec.sample_rate, bands[0][0].config.n_bands)
    reference = coded[[model.config.idx_band for model, _ in bands]].sum(dim=0)
    result: Tensor = filters.matched(wav, reference, codec.sample_rate)
    return result


def load_audio(
    models: Sequence[SavedModel], device: torch.device, dtype: torch.dtype
) -> CodecPipeline | DecoderPipeline:
    """Load the pipeline of a codec, or of every band of one diffusion decoder."""
    first = models[0]
    if len(models) == 1 and first.card.family.task in CODECS:
        return CodecPipeline(load_codec(first, device, dtype), first.card, device)
    for saved in models:
        if saved.card.family.task != "decoder" or not (saved.card.codec and first.card.codec):
            raise UserError(f"{saved.reference} is not a band of a diffusion decoder.")
        counts = {each.card.model_config.get("codebooks") for each in (saved, first)}
        if not saved.card.codec.same_as(first.card.codec) or len(counts) > 1:
            raise UserError(f"{saved.reference} and {first.reference} decode different codes.")
    configs = [saved.card.model_config for saved in models]
    found, count = sorted((c["idx_band"], c["n_bands"]) for c in configs), configs[0]["n_bands"]
    if found != [(index, count) for index in range(count)]:
        raise UserError(
            f"A decoder needs each of its {count} bands once, and these are "
            f"{', '.join(f'band {i} of {n}' for i, n in found)}. Load a list of all their runs."
        )
    bands = [
        (
            load_audio_model(saved, device, dtype),
            parse(AncestralSampler, saved.card.sampler, "sampler."),
        )
        for saved in models
    ]
    assert first.codec
    return DecoderPipeline(bands, load_codec(first.codec, device, dtype), first.card, device)
