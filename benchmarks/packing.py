"""Real tokens a second in TTS training, packed against padded, on the lengths of Asterisk's speech.

Both sides train the same network on the same documents, with logits only for masked cells. The
baseline pads each shuffled batch to its longest document, and calls transformers' own attention.
"""

import argparse
import copy
import statistics
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from stillhouse.builders import build_model_and_tokenizer
from stillhouse.builders.defaults import section
from stillhouse.data.audio.asterisk import DEBIAN_FOLDER, read_asterisk
from stillhouse.data.speech.documents import Masking, Speller
from stillhouse.data.speech.packing import Packer
from stillhouse.data.speech.shards import Utterance
from stillhouse.pipelines.backbones import ids_of
from stillhouse.solvers.tts import collate

CODEBOOKS, SIZE, FRAME_RATE = 8, 256, 50


def packed_loss(model, documents, device, length):
    batch = collate(model.config, device, length, [documents], range(1))
    return sum(map(F.cross_entropy, model(batch.inputs), batch.targets))


def padded_loss(model, documents, device, length):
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-tokens", type=int, default=2048)
    parser.add_argument("--longest-s", type=float, default=30, help="leave out longer utterances")
    parser.add_argument("--updates", type=int, default=6, help="in each turn")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    ours, tokenizer = build_model_and_tokenizer(
        {"n_q": CODEBOOKS, "card": SIZE, "device": args.device}
    )
    theirs, device = copy.deepcopy(ours), torch.device(args.device)
    theirs.llm.set_attn_implementation("sdpa")
    rng = np.random.default_rng(0)
    utterances = [
        Utterance(
            {"id": each.path, "text": each.text},
            rng.integers(SIZE, size=(CODEBOOKS, round(each.duration * FRAME_RATE))),
        )
        for each in read_asterisk(DEBIAN_FOLDER)[0]
        if each.duration <= args.longest_s
    ]
    masking = section(Masking, {}, "masking", "solver/tts")
    packer = Packer(masking, Speller(tokenizer, ids_of(tokenizer)), CODEBOOKS, args.batch_tokens)
    packs, _ = packer(utterances * 4, "benchmark")
    real = sum(document.length for pack in packs for document in pack)
    print(f"padding in packs: {1 - real / len(packs) / args.batch_tokens:.2%}")
    first = [
        loss(m, packs[0], device, 0) for loss, m in ((packed_loss, ours), (padded_loss, theirs))
    ]
    torch.testing.assert_close(*first, rtol=1e-3, atol=0)

    def timed(loss, model, optimizer, batches):
        began = time.perf_counter()
        for documents in batches:
            optimizer.zero_grad()
            (value := loss(model, documents, device, args.batch_tokens)).backward()
            optimizer.step()
        value.item()
        return time.perf_counter() - began

    sides = [
        (loss, model, torch.optim.AdamW(model.parameters(), fused=True))
        for loss, model in ((packed_loss, ours), (padded_loss, theirs))
    ]
    for side in sides:
        timed(*side, packs[:1])
    ratios = []
    for turn in range(args.turns):
        own = packs[turn * args.updates :][: args.updates]
        documents = [d for pack in own for d in pack]
        order = np.array_split(rng.permutation(len(documents)), len(own))
        batches = [[documents[i] for i in part] for part in order]
        packed_s, padded_s = timed(*sides[0], own), timed(*sides[1], batches)
        ratios.append(padded_s / packed_s)
        tokens = sum(d.length for d in documents)
        print(f"packed {tokens / packed_s:.0f} real tokens/s, padded {tokens / padded_s:.0f}")
    print(f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
