"""Which way each score is better. It imports no torch, so that listing runs stays quick."""

import re

_HIGHER = {
    *("precision", "recall", "accuracy", "match", "clip_score"),
    *("direction", "digit_first", "digit_last"),
    *("sisnr", "si_snr", "stoi", "visqol", "codes_used"),
    *("follows", "text_consistency", "chroma_cosine"),
    *("exact", "voice", "speaker_similarity"),
}
_LOWER = {
    *("fd", "fid", "kd", "kid", "chamfer", "loss"),
    *("fad", "kld", "kld_qp", "kld_both", "mel", "mel_distance"),
    *("ce", "ppl", "wer", "cer", "word_errors"),
}


def higher_is_better(name: str) -> bool | None:
    """Whether a higher value of the score `name`, or of `baseline/name`, is better.

    None is for an unknown score, and for one that should be near the real data's and neither high
    nor low: `motion`, `flicker`, and `nearest`, which is 0 for a copy of the training data.
    """
    score = re.sub(r"_q[0-9]+$", "", name.rpartition("/")[2])  # a codebook's
    return True if score in _HIGHER else False if score in _LOWER else None
