"""OmniVoice's checkpoint folder, on a tiny random one, and how texts and voices are prepared."""

import json

import numpy as np
import pytest
import torch
import transformers
from corpora import write_backbone, write_corpus
from released_codecs import write_codec
from safetensors.torch import load_file, save_file
from sounds import sine
from support import card, train

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.cards.references import resolve
from stillhouse.data.audio.silence import shortened
from stillhouse.data.speech.documents import SPECIAL_TOKENS
from stillhouse.data.speech.omnivoice_text import pieces_of
from stillhouse.exporting.folder import export
from stillhouse.models.tts.packed import packed
from stillhouse.pipelines.omnivoice import OmniVoiceConventions
from stillhouse.pipelines.speaker import Speaker
from stillhouse.pipelines.speech_conventions import Conventions
from stillhouse.sampling.durations import chunks_of

BOOKS, SIZE, RATE = 3, 17, 16_000  # SIZE counts the mask
TUNING = ["solver=tts", "dset=speech", "device=cpu", "optim.max_updates=2", "sampler.steps=2"]
TUNING += ["batch_tokens=96", "shuffle_buffer=20", "dataset.generate.num_samples=1"]


def write_omnivoice(folder):
    """A DAC stands in for Higgs Audio's tokenizer, which needs torchaudio."""
    torch.manual_seed(0)
    llm = write_backbone(folder, "qwen3", spare_rows=8).model
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"pad_token": "<|endoftext|>"})
    tokenizer.add_tokens(list(SPECIAL_TOKENS), special_tokens=True)
    tokenizer.save_pretrained(folder)
    tables = {f"audio_{n}.weight": torch.randn(BOOKS * SIZE, 32) for n in ("embeddings", "heads")}
    tables["codebook_layer_offsets"] = torch.arange(BOOKS) * SIZE
    save_file(llm.state_dict(prefix="llm.") | tables, folder / "model.safetensors")
    config = {"model_type": "omnivoice", "audio_vocab_size": SIZE, "audio_mask_id": SIZE - 1}
    config |= {"num_audio_codebook": BOOKS, "llm_config": llm.config.to_dict()}
    (folder / "config.json").write_text(json.dumps(config))
    write_codec("dac", folder / "audio_tokenizer")


@pytest.fixture
def release(shared):
    return shared("tiny omnivoice", write_omnivoice)


def assert_logits_are_the_folders(reference, folder):
    """Against a plain reading of the folder: one table, offsets, and full attention."""
    config, stored = (
        json.loads((folder / "config.json").read_text()),
        load_file(folder / "model.safetensors"),
    )
    llm = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(**config["llm_config"])
    )
    llm.load_state_dict({k[4:]: v for k, v in stored.items() if k.startswith("llm.")})
    text, codes = torch.randint(256, (5,)), torch.randint(SIZE - 1, (BOOKS, 4))
    masked = torch.arange(4).expand(BOOKS, 4) > 1
    ids = codes.where(~masked, config["audio_mask_id"]) + stored["codebook_layer_offsets"][:, None]
    x = torch.cat([llm.embed_tokens(text), stored["audio_embeddings.weight"][ids].sum(dim=0)])
    hidden = llm(inputs_embeds=x[None], attention_mask=torch.ones(1, 1, 9, 9).bool())[0][0, -2:]
    expected = (hidden @ stored["audio_heads.weight"].T).view(2, BOOKS, SIZE)[..., :-1]
    model = stillhouse.load(reference, device="cpu").model
    ours = model(packed([(text.numpy(), codes.numpy(), masked.numpy())], model.config, CPU))
    torch.testing.assert_close(torch.stack(ours, dim=1), expected, atol=1e-4, rtol=0)


def test_it_loads_fine_tunes_and_is_exported_back(release, tmp_path):
    assert_logits_are_the_folders(release, release)
    data = write_corpus(tmp_path / "data", [9], language_id="en-US")
    run = train(*TUNING, f"datasource.train={data}", f"continue_from={release}", "lora.rank=2")
    assert [stillhouse.load(run)._language(n) for n in ("en-US", "French")] == ["en-US", "fr"]
    export(resolve(run), out := tmp_path / "out")
    assert_logits_are_the_folders(run, out)
    before, after = (load_file(each / "model.safetensors") for each in (release, out))
    assert {k: v.shape for k, v in before.items()} == {k: v.shape for k, v in after.items()}
    assert not before[name := "llm.layers.0.mlp.up_proj.weight"].equal(after[name])
    expected = stillhouse.load(run, device="cpu").generate("hi", duration=0.2)
    torch.testing.assert_close(stillhouse.load(out).generate("hi", duration=0.2), expected)
    for path in out.rglob("model_card.yaml"):  # which leaves OmniVoice's own layout
        path.unlink()
    again = stillhouse.load(out).generate("hi", duration=0.2, steps=2)
    torch.testing.assert_close(again, expected)


def test_stored_tokens_train_it_without_its_codec(tmp_path, caplog):
    write_omnivoice(tmp_path)
    (tmp_path / "audio_tokenizer/model.safetensors").unlink()
    data = write_corpus(tmp_path / "data", [9])
    run = train(*TUNING, f"datasource.train={data}", f"continue_from={tmp_path}")
    assert "The samples will be tokens" in caplog.text
    assert card(run)["codec"]["reference"].endswith("audio_tokenizer")


def test_its_prompt_and_lengths_are_omnivoices(release, monkeypatch):
    pipe, lines, speak = stillhouse.load(release, device="cpu"), [], Speaker.codes
    monkeypatch.setattr(Speaker, "codes", lambda s, given: lines.extend(given) or speak(s, given))
    sampler = pipe._speaker.sampler
    assert (sampler.steps, sampler.guidance, sampler.shift, sampler.denoise) == (32, 3, 0.1, True)
    (clip,) = pipe.generate("Nice to meet you.", language="English", steps=1)
    assert (lines[0].language, lines[0].frames) == ("en", int(50 * 0.5 ** (1 / 3)))
    assert clip.abs().max() <= 0.5 and not clip[:, :1600].any() and not clip[:, -1600:].any()
    voice = torch.tensor(sine(300, 1.01, RATE))
    pipe.generate("a" * 30, voice=voice, voice_text="Hello you", language="yue", steps=1)
    assert (lines[1].voice_text, lines[1].voice.shape[1]) == ("Hello you.", 50)
    assert lines[1].frames == int(30 * 50 / 8.7)
    with pytest.raises(UserError, match="Unknown language 'Elvish'"):
        pipe.generate("a", language="Elvish")


def test_each_spelling_of_a_language_gives_one_id():
    for code, spellings in {"en": "en En eng english", "lo": "Lao lao", "yue": "yue YUE"}.items():
        assert {OmniVoiceConventions().language(each, None) for each in spellings.split()} == {code}


def test_its_text_is_cleaned_and_its_tags_stand_alone():
    text = "你 好 a\n\uff08b\uff09  [laughter]c [nothing]"
    assert pieces_of(text) == ["你好a(b) ", "[laughter]", "c [nothing]"]
    weights = [
        OmniVoiceConventions().weight_of(each) for each in ("a, 1", "你か한", "é", "e\u0301")
    ]
    assert weights == pytest.approx([5.2, 7.7, 1, 1])


def test_silences_are_cut_to_their_limits():
    tone, quiet = torch.tensor(sine(300, 0.5, RATE))[None], 1e-4 * torch.randn(1, RATE)
    wav = torch.cat([quiet, tone, quiet[:, :800], tone, quiet, tone, quiet], dim=1)
    kept_s = shortened(wav, RATE, inner_s=0.2, lead_s=0.1, tail_s=0.3).shape[1] / RATE
    assert kept_s == pytest.approx(0.1 + 0.5 + 0.05 + 0.5 + 0.2 + 0.5 + 0.3)
    assert shortened(tone, RATE, 0, 0, 0).equal(tone)
    offset = torch.nn.functional.pad(tone + 0.1, (RATE, RATE))
    assert shortened(offset, RATE, 0, 0, 0).equal(tone + 0.1)


@pytest.mark.parametrize("scale", [0.1, 0.01])
def test_padding_and_level_leave_a_voice_as_it_was(scale):
    tone = scale * torch.tensor(sine(300, 1.7, RATE))[None]
    voice, gain = Conventions().voice(torch.nn.functional.pad(tone, (RATE, 2 * RATE)), RATE)
    assert voice.shape[1] / RATE == pytest.approx(1.76)
    assert voice.square().mean().sqrt() == pytest.approx(0.1)
    torch.testing.assert_close(Conventions().joined([voice], RATE, gain, False)[:, 480:-480], tone)


def test_a_model_takes_only_the_languages_of_its_data(codec, tmp_path):
    english, french = (write_corpus(tmp_path / n, [9], language_id=n) for n in ("en", "fr"))
    first = train(*TUNING, f"datasource.train={english}", f"compression_model_checkpoint={codec}")
    with pytest.raises(UserError, match=r"Unknown language 'fr'.*\nChoices: en"):
        stillhouse.load(first).generate("a", language="fr")
    pipe = stillhouse.load(train(*TUNING, f"datasource.train={french}", f"continue_from={first}"))
    assert not np.array_equal(*(pipe.generate("abc", language=n)[0] for n in ("en", "fr")))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Ask Dr. Smith about it.", "Then Mrs. Jones, e.g. now."],
        ['He said "stop it now."', "J. R. Tolkien has No. 5."],
        ["It is his, and yet it isn't.", "So are you, and so am I.", "Pi is 3.14 to a man."],
    ],
)
def test_a_long_text_is_cut_at_its_sentences(sentences):
    assert chunks_of(" ".join(sentences), 30) == sentences
