"""The types of the keys of `solver=tts`. `config/solver/tts.yaml` explains them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..base.schema import Count, NonNegative
from ..data.speech.documents import Masking
from ..pipelines.speaker import Speaking
from .audio_schema import CodedRun, SamplesConfig
from .schema import CODEC, LoraConfig, Rule


@dataclass(frozen=True)
class BackboneConfig:
    family: Literal["tts"]
    backbone: str | None
    width: Count
    depth: Count
    heads: Count

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("model.width must be a multiple of twice model.heads.")


@dataclass(frozen=True)
class TTSRun(CodedRun):
    MODEL: ClassVar[str] = "bytes/tiny"
    DSET: ClassVar[str] = "letters"
    OWN_DATA: ClassVar[str] = "dset=speech, after `stillhouse prepare speech`"
    LARGE: ClassVar[bool] = True
    METRICS: ClassVar[tuple[str, ...]] = ("wer",)

    model: BackboneConfig
    card: Count | None
    codebook_weights: tuple[NonNegative, ...] | None
    batch_tokens: Count
    shuffle_buffer: Count
    masking: Masking
    lora: LoraConfig
    sampler: Speaking
    final_checkpoint: Literal["best", "last"]
    generate: SamplesConfig

    def __post_init__(self) -> None:
        """Leave out the check of segments: speech trains on whole utterances."""

    @classmethod
    def data_kinds(cls) -> Collection[str]:
        return "speech", "letters", "spoken", "asterisk"

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("device_noise", "solver", False)
        whole_utterances = (
            "dataset*.segment_* dataset*.min_segment_* dataset*.sample_on_* dataset*.permutation_* "
            "dataset*.shuffle dataset*.max_read_retry dataset.[veg]*.shuffle_seed "
            "dataset.valid.batch_size dataset.generate.batch_size "
            "dataset.[veg]*_audio_duration datasource.max_*"
        )
        yield Rule(whole_utterances, "solver", False)
        stored = self.datasource.kind == "speech"
        yield Rule("dataset.num_samples dataset*_audio_duration", "datasource.kind", not stored)
        yield Rule("dataset*_audio_duration", "datasource.kind", self.datasource.kind != "spoken")
        yield Rule("model.width model.depth model.heads", "model.backbone", not self.model.backbone)

    def scoring_keys(self) -> Iterator[str]:
        speaks = self.datasource.kind == "letters" or self.evaluate.metrics.wer
        if speaks and self.execute_only == "evaluate":  # each text whole, and never in chunks
            yield from (f"sampler.{key}" for key in vars(self.sampler) if not key.endswith("_s"))
        yield "dataset.valid.num_samples"  # for the cross-entropy, in either stage
        yield from super().scoring_keys()

    @property
    def counts_samples(self) -> bool:
        generated = self.datasource.kind in ("letters", "spoken")  # it makes so many
        return generated or super().counts_samples

    def brought(self) -> tuple[str, ...]:
        """The parent keys that need no `auto` run, which for stored tokens include the codec.

        Stored tokens name their codec, and have no audio to train one on.
        """
        return (CODEC,) if self.datasource.kind == "speech" else super().brought()

    def downloads(self) -> list[str]:
        return super().downloads() + (
            [self.model.backbone] if self.is_fresh and self.model.backbone else []
        )

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        names = {
            "width": "hidden_size",
            "depth": "num_hidden_layers",
            "heads": "num_attention_heads",
        }
        model = {key: config["network"].get(name) for key, name in names.items()}
        model |= {"family": family, "backbone": config["backbone"]}
        codes = {"n_q": config["codebooks"], "card": config["cardinality"]}
        return {f"model.{key}": value for key, value in model.items()} | codes
