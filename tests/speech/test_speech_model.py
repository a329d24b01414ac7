"""The backbone, packed attention, the loss and the sampler."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from corpora import write_backbone, write_corpus
from safetensors.torch import load_file, save_file

from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.builders import build_dataloaders, build_model_and_tokenizer, get_solver
from stillhouse.data.audio.letters import letters
from stillhouse.data.speech.documents import SPECIAL_TOKENS, Document
from stillhouse.metrics.letters import read_letters
from stillhouse.models.tts.documents import Documents
from stillhouse.models.tts.network import BACKBONES
from stillhouse.models.tts.packed import packed
from stillhouse.pipelines.packs import collate
from stillhouse.sampling.durations import chunks_of, weight_of
from stillhouse.sampling.unmasking import Request, Unmasking

SMALL = {
    "n_q": 3,
    "card": 16,
    "device": "cpu",
    "model": {"family": "tts", "backbone": None, "width": 32, "depth": 2, "heads": 2},
}


def documents(*sizes):
    rng = np.random.default_rng(0)
    return [
        Document(rng.integers(200, size=n), rng.integers(16, size=(3, t)), rng.random((3, t)) < 0.6)
        for n, t in sizes
    ]


def on(folder):
    return build_model_and_tokenizer(
        {"n_q": 3, "card": 16, "device": "cpu", "model": {"backbone": str(folder)}}
    )


@pytest.mark.parametrize("kind", BACKBONES)
def test_a_backbone_is_transformers_own_with_no_mask(kind, tmp_path):
    theirs, (model, _) = write_backbone(tmp_path, kind), on(tmp_path)
    x = packed(documents((4, 6)), model.config, CPU)
    audio = sum(table(own) for table, own in zip(model.audio_embeddings, x.codes.T, strict=True))
    embedded = torch.cat([theirs.model.embed_tokens(x.text[:4]), audio])[None]
    hidden = theirs.model(inputs_embeds=embedded, attention_mask=torch.zeros(1, 1, 10, 10))[0][0]
    for logits, head, wanted in zip(model(x), model.audio_heads, x.wanted, strict=True):
        torch.testing.assert_close(logits, head(hidden)[wanted], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("spare", "rows"), [(0, 264), (3, 264), (50, 306)])
def test_the_builder_adds_tokens_and_never_shrinks(tmp_path, spare, rows):
    old = write_backbone(tmp_path, spare_rows=spare).model.embed_tokens.weight
    model, tokenizer = on(tmp_path)
    new = model.llm.embed_tokens.weight
    assert len(new) == rows and new[: len(old)].equal(old)
    assert model.config.token_ids == dict(
        zip([*SPECIAL_TOKENS, "pad"], range(256, 264), strict=True)
    )
    assert tokenizer.pad_token_id == 263 and tokenizer.encode("<|denoise|>") == [256]


def test_what_is_no_usable_backbone_is_refused(tmp_path, text_encoder):
    for folder, named in [
        (text_encoder, "not one of llama"),
        (tmp_path, "Cannot load|not a model"),
    ]:
        with pytest.raises(UserError, match=named):
            on(folder)
    write_backbone(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors") | {"model.norm.scale": torch.ones(1)}
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"norm\.scale, in .* has no place"):
        on(tmp_path)
    with pytest.raises(UserError, match="Did you mean 'batch_tokens'"):
        build_model_and_tokenizer({"batch_token": 9})


def test_packed_loss_and_gradients_equal_the_unpacked(tmp_path):
    data = {"datasource": {"train": str(write_corpus(tmp_path / "data", [4]))}}
    solver = get_solver(SMALL | data | {"solver": "tts", "codebook_weights": [3, 2, 1]})
    model, each = solver.model.module, documents((4, 6), (0, 9), (7, 3), (2, 8))
    batch = collate(model.config, CPU, 32, [each[:2], each[2:]], range(2))
    cells = torch.tensor(np.sum([d.masked.sum(axis=1) for d in each], axis=0))
    ours = solver.loss(cells, batch, None).total
    assert [len(x) for x in model(batch.inputs)] == cells.tolist() and len(batch.inputs.text) == 64
    expected = 0
    for document in each:
        for k, logits in enumerate(model(packed([document], model.config, CPU))):
            targets = torch.tensor(document.codes[k, document.masked[k]])
            expected += (3 - k) / 6 * F.cross_entropy(logits, targets, reduction="sum") / cells[k]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, model.parameters()) for x in (ours, expected))
    )


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_flex_attention_equals_attention_by_document(device):
    lengths, trains = [70, 70, 3, 113], device == "cuda"
    q, k, v = (torch.randn(1, n, 256, 16, device=device, requires_grad=trains) for n in (4, 2, 2))
    outs = [Documents(lengths, q.device, flex).attend(q, k, v, 0.3) for flex in (True, False)]
    torch.testing.assert_close(*outs, atol=2e-3 if trains else 1e-5, rtol=0)
    if trains:
        grads = (torch.autograd.grad(out.square().sum(), (q, k, v)) for out in outs)
        torch.testing.assert_close(*grads, atol=2e-2, rtol=0)
    half = Documents(lengths, q.device, by_flex=True).attend(q, k, v.bfloat16(), 0.3)
    assert half.dtype == torch.bfloat16


@pytest.mark.slow
def test_a_loop_of_ones_own_has_fixed_dev_masks(tmp_path):
    listed = str(write_corpus(tmp_path / "data", [9, 9], codebooks=8))
    cfg = {"datasource": {"train": listed}, "batch_tokens": 128, "device": "cpu"}
    model, tokenizer = build_model_and_tokenizer(cfg)
    train, dev = build_dataloaders(cfg, tokenizer)
    batch = next(train)
    assert dev is None and [x.shape for x in model(batch.inputs)] == [
        (len(t), 1024) for t in batch.targets
    ]
    cfg["datasource"]["valid"] = listed
    a, b = (build_dataloaders(cfg | {"seed": seed}, tokenizer) for seed in (1, 2))
    assert a[1][0].inputs.codes.equal(b[1][0].inputs.codes) and not next(a[0]).x.equal(next(b[0]).x)


def test_the_schedule_reveals_every_cell_on_the_shifted_grid():
    assert Unmasking(steps=4).counts(800) == [26, 47, 112, 615]  # t = 1/31, 1/11, 3/13, 1
    assert Unmasking(steps=1).counts(7) == [7] and Unmasking().counts(3) == [1] * 3 + [0] * 29


def test_the_sampler_guides_keeps_what_it_revealed_and_starts_with_codebook_0():
    model, _ = build_model_and_tokenizer(SMALL)
    model.requires_grad_(False)
    request, hidden = Request(np.arange(5), np.full((3, 2), 7), 6, 0), np.ones((3, 6), bool)
    given = Document(request.text, np.full((3, 8), 7), np.pad(hidden, ((0, 0), (2, 0))))
    c, b = (
        torch.stack(model(packed([each], model.config, CPU))).log_softmax(dim=-1)
        for each in (given, Document(np.zeros(0, int), np.zeros((3, 6), int), hidden))
    )
    assert (
        Unmasking(steps=1)(model, [request])[0] == (c + 2 * (c - b)).argmax(dim=-1).numpy()
    ).all()

    seen = []
    model.register_forward_pre_hook(lambda _, x: seen.append(x[0].codes.T[:, 2:].numpy()))
    (codes,) = Unmasking(steps=3, guidance=1, shift=1, position_temperature=0)(model, [request])
    assert [(x != 16).sum(axis=1).tolist() for x in seen] == [[0, 0, 0], [6, 0, 0], [6, 6, 0]]
    assert (codes[:2] == seen[2][:2]).all() and codes.max() < 16


def test_lengths_and_chunks_of_texts():
    assert weight_of("abc de") == 7 and weight_of("你好") == 7 and weight_of("12") == 8
    assert chunks_of("One two. Three, four five six. Go", 15) == [
        "One two. Three,",
        "four five six.",
        "Go",
    ]
    assert chunks_of("你好。再见了", 10) == ["你好。", "再见了"] and chunks_of("abcde", 3) == [
        "ab",
        "cd",
        "e",
    ]


def test_the_language_of_tones_is_read_exactly_and_its_dev_words_are_unseen():
    train, dev = letters("train", 6000), letters("valid", 200)
    assert {word for u in train for word in u.text.split()}.isdisjoint(u.text for u in dev)
    for each in train[:60]:
        assert read_letters(*each.read(0, None)) == (each.text, each.voice)
    assert read_letters(torch.zeros(1, 4000), 8000) == ("", None)
