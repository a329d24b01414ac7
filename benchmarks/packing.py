"""Real tokens a second in TTS training, packed against padded, on the lengths of real speech.

Both sides train the same network on the same documents, with logits only for masked cells. The
baseline pads each shuffled batch to its longest document, and calls transformers' own attention.
"""

import itertools
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from stillhouse.builders import build_model_and_tokenizer
from stillhouse.config.defaults import section
from stillhouse.data.speech.documents import Masking, Speller
from stillhouse.data.speech.packing import Packer
from stillhouse.data.speech.shards import Utterance
from stillhouse.models.tts.backbones import ids_of
from stillhouse.pipelines.packs import collate

from .comparison import Comparison
from .solvers import autocast

CODEBOOKS, SIZE, FRAME_RATE = 8, 256, 50
BATCH_TOKENS, STEPS = 2048, 4
# The durations of Asterisk's English prompts, in seconds, at every 2.5% of them.
DURATIONS = [
    *(0.6, 0.7, 0.7, 0.7, 0.8, 0.8, 0.8, 0.8, 0.9, 0.9, 0.9, 0.9, 1.0, 1.0, 1.0, 1.1),
    *(1.1, 1.2, 1.2, 1.3, 1.4, 1.5, 1.7, 1.7, 1.8, 2.0, 2.2, 2.3, 2.4, 2.7),
    *(2.9, 3.1, 3.3, 3.5, 3.8, 4.3, 4.9, 5.8, 7.7, 17.9),
]
LETTERS_A_SECOND = 12


def packed_loss(model, documents, device):
    batch = collate(model.config, device, BATCH_TOKENS, [documents], range(1))
    return sum(map(F.cross_entropy, model(batch.inputs), batch.targets))


def padded_loss(model, documents, device):
    def stacked(rows, value):
        return pad_sequence(list(map(torch.from_numpy, rows)), True, value).to(device)

    def after_text(d, cells):
        return np.pad(cells.T, ((len(d.text), 0), (0, 0)), constant_values=-1)

    text = stacked([np.pad(d.text, (0, d.codes.shape[1])) for d in documents], -1)
    codes = stacked([after_text(d, np.where(d.masked, SIZE, d.codes)) for d in documents], -1)
    targets = stacked([after_text(d, np.where(d.masked, d.codes, -1)) for d in documents], -1)
    audio = sum(e(codes[..., k].clamp_min(0)) for k, e in enumerate(model.audio_embeddings))
    embedded = audio.where(codes[..., :1] >= 0, model.llm.embed_tokens(text.clamp_min(0)))
    mask = (text >= 0)[:, None, None]
    hidden = model.llm(inputs_embeds=embedded, attention_mask=mask, use_cache=False)[0]
    return sum(
        F.cross_entropy(head(hidden[own >= 0]), own[own >= 0])
        for head, own in zip(model.audio_heads, targets.unbind(2), strict=True)
    )


def training(loss_of, device):
    """Train on packed or padded batches. Both cover the same documents in each timed round."""
    model, tokenizer = build_model_and_tokenizer(
        {"n_q": CODEBOOKS, "card": SIZE, "device": str(device)}
    )
    rng, optimizer = np.random.default_rng(0), torch.optim.AdamW(model.parameters(), fused=True)
    utterances = [
        Utterance(
            {"id": "", "text": "a" * round(LETTERS_A_SECOND * duration_s)},
            rng.integers(SIZE, size=(CODEBOOKS, round(duration_s * FRAME_RATE))),
        )
        for duration_s in DURATIONS * 40
    ]
    masking = section(Masking, {}, "masking", "solver/tts")
    packer = Packer(masking, Speller(tokenizer, ids_of(tokenizer)), CODEBOOKS, BATCH_TOKENS)
    packs = itertools.cycle(packer(utterances, "benchmark")[0])
    if loss_of is padded_loss:
        model.llm.set_attn_implementation("sdpa")
    while batches := list(itertools.islice(packs, STEPS)):
        if loss_of is padded_loss:
            documents = [document for pack in batches for document in pack]
            parts = np.array_split(rng.permutation(len(documents)), STEPS)
            batches = [[documents[i] for i in part] for part in parts]
        for documents in batches:
            with autocast(device):
                loss = loss_of(model, documents, device)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss


def packing():
    return Comparison(partial(training, padded_loss), partial(training, packed_loss), STEPS, STEPS)
