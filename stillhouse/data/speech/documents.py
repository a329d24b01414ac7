"""Turning an utterance into a training document: a style, a text, and partly masked tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...base.schema import Fraction
from .omnivoice_text import pieces_of
from .shards import OTHER_TEXTS, Utterance

SPECIAL_TOKENS = (
    *("<|denoise|>", "<|lang_start|>", "<|lang_end|>", "<|instruct_start|>"),
    *("<|instruct_end|>", "<|text_start|>", "<|text_end|>"),
)


class Document(NamedTuple):
    text: np.ndarray  # token ids [L]
    codes: np.ndarray  # [K, T]
    masked: np.ndarray  # [K, T]: the cells that are hidden, and scored

    @property
    def length(self) -> int:
        return len(self.text) + int(self.codes.shape[1])


@dataclass(frozen=True)
class Speller:
    """Tokenises a text and its style. A special token that a user types stays plain text."""

    tokenizer: Any
    token_ids: Mapping[str, int]
    conventions: str | None = None  # as in the model's config

    def __call__(
        self, text: str, language: str | None, instruct: str | None, denoise: bool = False
    ) -> np.ndarray:
        ids = [self.token_ids["<|denoise|>"]] * denoise
        fields = {
            "lang": [language or "None"],
            "instruct": [instruct or "None"],
            "text": pieces_of(text) if self.conventions == "omnivoice" else [text],
        }
        encode = partial(self.tokenizer.encode, add_special_tokens=False, split_special_tokens=True)
        for field, pieces in fields.items():
            words = (word for piece in pieces for word in encode(piece))
            ids += [
                self.token_ids[f"<|{field}_start|>"],
                *words,
                self.token_ids[f"<|{field}_end|>"],
            ]
        return np.array(ids, dtype=np.int64)


@dataclass(frozen=True)
class Masking:
    drop_cond_ratio: Fraction
    prompt_ratio_range: tuple[Fraction, Fraction]
    mask_ratio_range: tuple[Fraction, Fraction]
    full_mask_ratio: Fraction
    language_ratio: Fraction
    instruct_ratio: Fraction
    only_instruct_ratio: Fraction
    use_pinyin_ratio: Fraction

    def __post_init__(self) -> None:
        if any(low > high for low, high in (self.prompt_ratio_range, self.mask_ratio_range)):
            raise ValueError("masking's ranges must be [low, high].")

    def __call__(self, utterance: Utterance, spell: Speller, rng: np.random.Generator) -> Document:
        label, codes = utterance
        clean_start = label.get("clean_start_token_idx")  # the audio before it is a noisy prompt
        prompt, text = 0, np.zeros(0, dtype=np.int64)
        if clean_start is not None or rng.random() >= self.drop_cond_ratio:
            prompt = int(codes.shape[1] * rng.uniform(*self.prompt_ratio_range))
            language = label.get("language_id") if rng.random() < self.language_ratio else None
            instructed = rng.random() < self.instruct_ratio  # whether or not it has an instruction
            instruct = label.get("instruct") if instructed else None
            if instructed and rng.random() < self.only_instruct_ratio:
                prompt = 0
            pinyin = label.get("text_pinyin") if rng.random() < self.use_pinyin_ratio else None
            texts = [label["text"], *label.get(OTHER_TEXTS, ())]
            said = texts[rng.integers(len(texts))] if len(texts) > 1 else texts[0]
            text = spell(pinyin or said, language, instruct, clean_start is not None)
        ratio = 1 if rng.random() < self.full_mask_ratio else rng.uniform(*self.mask_ratio_range)
        masked = rng.random(codes.shape, dtype=np.float32) < ratio
        masked[:, : prompt if clean_start is None else clean_start] = False
        return Document(text, codes, masked)
