"""Scoring speech: word errors against each sample's text, and likeness to its voice."""

import functools
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from ..base import model_folders
from ..base.errors import UserError
from ..base.progress import tracked
from ..builders.audio.metrics import get_whisper
from ..data.audio.files import read_audio
from ..data.skips import reason_of, some_of
from ..data.sources.media import SPEECH
from ..metrics.audio import Clip
from ..metrics.embedders import Embedder
from ..metrics.speakers import MeanCepstrum, voice_of
from ..metrics.words import WordErrors
from . import networks
from .folders import Folder, Sample
from .prompts import find_prompts
from .result import Options, Result

ENOUGH = 30  # samples, for a mean over them
_NOT_SPEECH = 0.9  # a word error rate
_SIMILARITY = "speaker_similarity"


class Speech:
    """Finds the texts and voices and loads their models at once, so that mistakes show early."""

    def __init__(
        self,
        fake: Folder,
        real: Folder,
        pairs: Mapping[Sample, Sample],
        options: Options,
        result: Result,
    ) -> None:
        self.fake, self.result, self.device = fake, result, options.device
        prompts = find_prompts(fake, SPEECH, options.captions, result)
        self.texts, self.voices = prompts.texts, prompts.voices
        if pairs and not self.texts:
            said = find_prompts(real, SPEECH, None, result).texts
            self.texts = {a.name: said[b.name] for a, b in pairs.items() if b.name in said}
        if not self.voices and (self.texts or options.speaker_model):
            self.voices = {ours.name: theirs.path for ours, theirs in pairs.items()}
        self.words = self._words(options.asr_model, prompts.lack)
        self.speakers = self._speakers(options.speaker_model)

    def _words(self, name: str | None, lack: str) -> WordErrors | None:
        def load(name: str) -> WordErrors:
            if (kind := model_folders.model_type(folder := networks.folder_of(name))) != "whisper":
                raise UserError(f"{name} is a model of the type {kind}, and not whisper.")
            return WordErrors(get_whisper(str(folder), self.device))

        if not self.texts:
            self.result.leave_out(["wer"], lack, warn=bool(name))
            return None
        default = networks.DEFAULTS[flag := "--asr-model"]
        return networks.optional("wer", flag, name, default, load, self.result)

    def _speakers(self, name: str | None) -> dict[str, Embedder]:
        if not self.voices:
            reason = "no row of a samples.jsonl has a `voice`"
            self.result.leave_out([_SIMILARITY], reason, warn=bool(name))
            return {}
        default = networks.DEFAULTS[flag := "--speaker-model"]
        load = functools.partial(networks.speaker_embedder, device=self.device)
        model = networks.optional(_SIMILARITY, flag, name, default, load, self.result)
        found: dict[str, Embedder] = {_SIMILARITY: model} if model else {}
        return found | {f"{_SIMILARITY}_mfcc": MeanCepstrum()}

    def score(self) -> None:
        if self.words:
            self._score_words(self.words)
        if self.speakers:
            self._score_voices()

    def _score_words(self, measure: WordErrors) -> None:
        result, tallies = self.result, []
        spoken = [each for each in self.fake.readable if each.name in self.texts]
        for sample in tracked(spoken, "Transcribing", "transcripts"):
            wav, rate = read_audio(sample.path)
            tallies.append(measure.tally(Clip(wav, wav, rate, self.texts[sample.name])))
        if not (counted := [tally for tally in tallies if tally[1]]):
            result.leave_out(["wer"], "no readable sample has a text with words", warn=True)
            return
        errors, words = torch.tensor(counted, dtype=torch.float64).sum(dim=0).tolist()
        result.scores["wer"], result.counts["wer"] = errors / words, len(counted)
        result.check_count(["wer"], len(counted), ENOUGH)
        if errors > _NOT_SPEECH * words:
            result.warn(
                "Almost no word of the texts was heard. If the samples are not English speech, wer "
                "means nothing: `--asr-model none` leaves it out."
            )

    def _score_voices(self) -> None:
        def embedded(wav: Tensor, rate: int) -> list[Tensor]:
            return [voice_of(embed, wav, rate) for embed in self.speakers.values()]

        @functools.cache
        def reference(path: Path) -> list[Tensor] | None:
            try:
                wav, rate = read_audio(path)
                if not wav.numel():
                    raise ValueError("it is empty")
            except Exception as error:  # each decoder has kinds of its own
                unreadable.append(f"{path} ({reason_of(error, path)})")
                return None
            return embedded(wav, rate)

        result, cosines, unreadable = self.result, [], list[str]()
        voiced = [each for each in self.fake.readable if each.name in self.voices]
        for sample in tracked(voiced, "Comparing", "voices"):
            if wanted := reference(self.voices[sample.name]):
                heard = embedded(*read_audio(sample.path))
                cosines.append([float(a @ b) for a, b in zip(heard, wanted, strict=True)])
        if unreadable:
            result.warn(f"{len(unreadable):,} voices cannot be read: {some_of(unreadable)}.")
        if not cosines:
            result.leave_out(list(self.speakers), "no sample and its voice can both be read")
            return
        for name, mean in zip(self.speakers, torch.tensor(cosines).mean(dim=0), strict=True):
            result.scores[name], result.counts[name] = float(mean), len(cosines)
        result.check_count(list(self.speakers), len(cosines), ENOUGH)
