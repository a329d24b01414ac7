"""Scores of generated audio, against real clips or against its captions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.errors import UserError
from ..models.audio.chroma import pitch_classes
from .audio import NOTHING, Clip, Measure, Tally
from .distances import frechet_of_moments, moments
from .embedders import Clap, Embedder


class FAD(Measure):
    """The Frechet Audio Distance (Kilgour et al., 2019, arXiv:1812.08466)."""

    name, paired, aligned = "fad", False, False

    def __init__(self, embed: Embedder) -> None:
        self.embed, self.embedder = embed, embed.name

    def tally(self, clip: Clip) -> Tally:
        return torch.stack([moments(self.embed(wav, clip.sample_rate)) for wav in clip[:2]])

    def scores(self, sums: Tensor) -> dict[str, float]:
        enough = sums[:, -1, -1].min() > 1
        return {self.name: frechet_of_moments(*sums)} if enough else {}


class KLDivergence(Measure):
    """KL divergence of a classifier's predictions on paired windows. `kld` is KL(real || made)."""

    name, aligned = "kld", False

    def __init__(self, classify: Embedder, epsilon: float = 0.0) -> None:
        """`epsilon` is added to the probabilities of a divergence's second argument."""
        self.classify, self.embedder, self.epsilon = classify, classify.name, epsilon

    def tally(self, clip: Clip) -> Tally:
        made, real = (self.classify(wav, clip.sample_rate).log_softmax(dim=1) for wav in clip[:2])
        count = min(len(made), len(real))
        made, real, floor = made[:count], real[:count], made.new_tensor(self.epsilon).log()

        def divergence(p: Tensor, q: Tensor) -> float:
            return float((p.exp() * (p - q.logaddexp(floor))).sum())

        return divergence(real, made), divergence(made, real), count

    def scores(self, sums: Tensor) -> dict[str, float]:
        forward, reverse = (sums[:2] / sums[2]).tolist()
        return {"kld": forward, "kld_qp": reverse, "kld_both": forward + reverse}


class TextConsistency(Measure):
    """The cosine between CLAP's embeddings of a clip and of its caption, if it has one."""

    name = "text_consistency"

    def __init__(self, clap: Clap) -> None:
        self.clap, self.embedder = clap, clap.name

    def tally(self, clip: Clip) -> Tally:
        if not clip.text:
            return NOTHING
        heard = self.clap(clip.estimate, clip.sample_rate).mean(dim=0)
        return float(F.cosine_similarity(heard, self.clap.text(clip.text), dim=0)), 1

    def update(self, estimates: Tensor, references: list[str], sample_rate: int) -> None:  # type: ignore[override]
        """Add clips [B, C, T], with a caption for each."""
        if estimates.ndim != 3 or isinstance(references, str) or len(references) != len(estimates):
            raise UserError(f"{self.name} takes a batch [B, C, T], and a list of its B captions.")
        pairs = zip(estimates.detach().cpu(), references, strict=True)
        self._add(Clip(wav, wav, sample_rate, text) for wav, text in pairs)


class ChromaCosine(Measure):
    """Cosine of one-hot chromas: the share of frames with the reference's strongest pitch class."""

    name, aligned, embedder = "chroma_cosine", False, "chroma"

    def tally(self, clip: Clip) -> Tally:
        if clip.is_silent:
            return NOTHING
        length = min(wav.shape[1] for wav in clip[:2])
        made, real = (pitch_classes(wav[:, :length], clip.sample_rate) for wav in clip[:2])
        return float((made == real).sum()), len(real)
