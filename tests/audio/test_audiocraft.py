"""AudioCraft's exported files and its overrides, and stereo MusicGen.

The files hold tiny random models of transformers, under AudioCraft's names and with its config.
"""

import re

import pytest
import soundfile
import torch
import transformers
import yaml
from commands import STILLHOUSE
from musicgens import write_musicgen
from omegaconf import OmegaConf
from support import SHORT_AUDIO, card, train

import stillhouse
from stillhouse.base import hub, model_folders
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.cli.codes import decode, encode
from stillhouse.config.compose import compose
from stillhouse.exporting.folder import export
from stillhouse.launch.fetch import fetch
from stillhouse.models.musicgen.tokens import delayed, undelayed
from stillhouse.planning.meta_models import meta_model

TUNING = ["solver=musicgen", *SHORT_AUDIO, "optim.max_updates=2", "dataset.batch_size=2"]
CODEC_CONFIG = """
sample_rate: 8000
channels: 1
encodec: {causal: false, renormalize: false, quantizer: rvq}
seanet:
  {dimension: 8, causal: "${encodec.causal}", n_filters: 2, ratios: [8, 5, 4], lstm: 2,
   pad_mode: reflect, true_skip: false}
rvq: {n_q: 3, bins: 16}
dora: {dir: "${oc.env:HOME}"}
"""


def lm_state(model):
    """The language model's tensors under AudioCraft's names."""
    trunk, provider = model.decoder.model.decoder, "condition_provider.conditioners"
    parts = {"emb": trunk.embed_tokens, "linears": model.decoder.lm_heads}
    parts |= {"out_norm": trunk.layer_norm}
    parts |= {f"{provider}.description.output_proj": model.enc_to_dec_proj}
    state = {}
    if melody := getattr(model, "audio_enc_to_dec_proj", None):
        parts[f"{provider}.self_wav.output_proj"] = melody
        state[f"{provider}.self_wav.chroma.spec.window"] = torch.ones(4)
    for n, layer in enumerate(trunk.layers):
        own = {"linear1": layer.fc1, "linear2": layer.fc2, "norm2": layer.final_layer_norm}
        own |= {"norm1": layer.self_attn_layer_norm}
        attentions = {"self_attn": layer.self_attn}
        if not melody:
            own["norm_cross"] = layer.encoder_attn_layer_norm
            attentions["cross_attention"] = layer.encoder_attn
        for name, each in attentions.items():
            own[f"{name}.out_proj"] = each.out_proj
            thirds = [each.q_proj.weight, each.k_proj.weight, each.v_proj.weight]
            state[f"transformer.layers.{n}.{name}.in_proj_weight"] = torch.cat(thirds).detach()
        parts |= {f"transformer.layers.{n}.{name}": part for name, part in own.items()}
    for name, part in parts.items():
        state |= part.state_dict(prefix=f"{name}.")
    return state


def codec_state(codec):
    state = {}
    for name, tensor in codec.state_dict().items():
        owner = codec.get_submodule(name.partition(".conv.")[0]) if ".conv." in name else None
        inner = "convtr" if "Transpose" in type(owner).__name__ else "conv"
        name = name.replace(".conv.", f".{inner}.{inner}.").replace("coder.layers", "coder.model")
        name = re.sub(r"quantizer.layers.(\d+).", r"quantizer.vq.layers.\1._", name)
        for theirs, ours in (("weight_g", "original0"), ("weight_v", "original1")):
            name = name.replace(f"parametrizations.weight.{ours}", theirs)
        state[name] = tensor
    return state


def write_audiocraft(folder, model, text_encoder, **changes):
    stereo, melody = model.config.decoder.audio_channels == 2, "Melody" in type(model).__name__
    streams = model.config.decoder.num_codebooks
    config = {
        "solver": "musicgen",
        "sample_rate": 8000,
        "channels": 1 + stereo,
        "dataset": {"segment_duration": 1.1},
        "interleave_stereo_codebooks": {"use": stereo},
        "transformer_lm": {"dim": 16, "num_heads": 2, "num_layers": 2, "hidden_scale": 1.5}
        | {"n_q": streams, "card": 16, "norm_first": True, "bias_ff": False},
        "codebooks_pattern": {"delay": {"delays": [k // (1 + stereo) for k in range(streams)]}},
        "conditioners": {"description": {"model": "t5", "t5": {"name": str(text_encoder)}}},
        "fuser": {
            "cross": ["description"][melody:],
            "prepend": ["self_wav", "description"] * melody,
        },
    }
    config = OmegaConf.merge(
        config, OmegaConf.from_dotlist([f"{k}={v}" for k, v in changes.items()])
    )
    folder.mkdir(exist_ok=True)
    for name, state, text in (
        ("state_dict.bin", lm_state(model), OmegaConf.to_yaml(config)),
        ("compression_state_dict.bin", codec_state(model.audio_encoder), CODEC_CONFIG),
    ):
        torch.save({"best_state": state, "xp.cfg": text, "exported": True}, folder / name)
    return folder


@pytest.fixture
def pair(tmp_path, text_encoder):
    """Makes one model in transformers' layout, and in AudioCraft's."""

    def write(melody=False, channels=1, **changes):
        stock, t5, sizes = tmp_path / "stock", tmp_path / "t5", {"num_codebooks": 3 * channels}
        model = write_musicgen(stock, text_encoder, melody, audio_channels=channels, **sizes)
        model.text_encoder.save_pretrained(t5)
        transformers.AutoTokenizer.from_pretrained(text_encoder).save_pretrained(t5)
        return model, stock, write_audiocraft(tmp_path / "a craft é", model, t5, **changes)

    return write


@pytest.mark.parametrize(("melody", "channels"), [(False, 1), (True, 1), (False, 2)])
def test_it_samples_as_the_same_model_in_transformers_layout(pair, melody, channels):
    _, stock, craft = pair(melody, channels)
    options = {"duration": 0.3, "audio_prompt": 0.3 * torch.randn(channels, 480)}
    expected = stillhouse.load(stock, device="cpu").generate("a red tone", **options)
    assert expected[0].shape == (channels, 2400)
    for reference in (craft, f"//pretrained/{craft}", craft / "state_dict.bin"):
        pipe = stillhouse.load(reference, device="cpu")
        torch.testing.assert_close(pipe.generate("a red tone", **options), expected)


def test_it_fine_tunes_and_exports_for_transformers_and_its_codec_serves_alone(pair, tmp_path):
    model, _, craft = pair()
    run = train(*TUNING, f"continue_from={craft}", "lora.rank=2")
    export(resolve(run), tmp_path / "out")
    tuned = transformers.MusicgenForConditionalGeneration.from_pretrained(tmp_path / "out")
    before, after = (m.decoder.model.decoder.layers[0].fc1.weight for m in (model, tuned))
    assert 0 < (before - after).abs().max() < 0.1
    wav, file = 0.3 * torch.randn(1, 1, 1600), craft / "compression_state_dict.bin"
    codes = model.audio_encoder.encode(wav).audio_codes[0]
    assert stillhouse.load(file, device="cpu").encode(wav).equal(codes)
    codec = train("solver=compression", *TUNING[1:], f"continue_from={file}")
    assert card(codec)["model_family"] == "seanet"


def test_fetch_and_plan_find_a_file_inside_a_release(pair, tmp_path):
    craft = pair()[2]
    found = dict(fetch(compose([*TUNING, f"continue_from={craft}"]).cfg))
    assert set(found.values()) == {craft, tmp_path / "t5"}
    codec = meta_model(f"//pretrained/{craft}/compression_state_dict.bin")
    assert codec.card.model_family == "seanet"
    for name in ("a/b", "a/b/audio_tokenizer", "a/b/compression_state_dict.bin"):
        assert hub.release_of(name) == "a/b"


def test_a_music_model_stands_for_its_codec_in_encode_and_decode(pair, tmp_path):
    _, stock, craft = pair()
    soundfile.write(tmp_path / "a.wav", 0.1 * torch.randn(777).numpy(), 8000)
    encode(str(stock), tmp_path / "a.wav", tmp_path / "a.codes", None, "cpu")
    decode(str(craft), tmp_path / "a.codes", tmp_path / "b.wav", "cpu")
    assert soundfile.info(tmp_path / "b.wav").frames == 777


def test_a_codec_may_be_named_in_place_of_its_weights(pair, tmp_path):
    model, _, craft = pair()
    expected = stillhouse.load(craft, device="cpu").generate("a", duration=0.1)
    model.audio_encoder.save_pretrained(tmp_path / "encodec")
    torch.save({"pretrained": str(tmp_path / "encodec")}, craft / "compression_state_dict.bin")
    torch.testing.assert_close(stillhouse.load(craft).generate("a", duration=0.1), expected)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"transformer_lm.positional_embedding": "rope"}, "positional_embedding=rope"),
        ({"codebooks_pattern.delay.delays": [0, 0, 0]}, r"delays=\[0, 0, 0\]"),
        ({"transformer_lm.dim": "${oc.env:HOME}"}, "no plain value for transformer_lm.dim"),
        ({"dataset.segment_duration": "null"}, "state_dict.bin:dataset.segment_duration"),
        ({"transformer_lm.n_q": "four"}, "state_dict.bin:transformer_lm.n_q"),
        ({"sample_rate": "${sample_rate}"}, "no plain value for sample_rate"),
    ],
)
def test_another_architecture_is_refused_by_its_key(pair, changes, named):
    with pytest.raises(UserError, match=named):
        stillhouse.load(pair(**changes)[2])


def test_files_that_are_not_exports_say_what_to_do(pair, tmp_path):
    craft = pair()[2]
    torch.save({"best_state": {}, "xp.cfg": OmegaConf.create({})}, tmp_path / "checkpoint.th")
    with pytest.raises(UserError, match=r"never loaded.*audiocraft.utils.export"):
        stillhouse.load(tmp_path / "checkpoint.th")
    (craft / "compression_state_dict.bin").unlink()
    with pytest.raises(UserError, match="needs its codec beside it"):
        stillhouse.load(craft)
    torch.save({"best_state": {}, "xp.cfg": yaml.dump({"solver": "x"})}, craft / "state_dict.bin")
    with pytest.raises(UserError, match=r"solver x. Its MusicGen, AudioGen and EnCodec"):
        stillhouse.load(craft)


def test_its_files_are_downloaded_only_where_transformers_are_lacking():
    files = [*model_folders.AUDIOCRAFT_FILES, "README.md"]
    assert set(hub._needed(files)) == set(files)
    assert set(hub._needed([*files, "model.safetensors"])) == {"README.md", "model.safetensors"}


def test_both_channels_of_a_codebook_wait_alike():
    codes = torch.tensor([[[1, 2], [3, 4], [5, 6], [7, 8]]])
    expected = [[[9, 1, 2, 9], [9, 3, 4, 9], [9, 9, 5, 6], [9, 9, 7, 8]]]
    assert (sequence := delayed(codes, 9, 2)).tolist() == expected
    assert undelayed(sequence, 2).equal(codes)


def assert_greedy_as_transformers(reference, model, tokenizer):
    inputs = tokenizer(["a red tone"], return_tensors="pt")
    theirs = model.generate(**inputs, do_sample=False, guidance_scale=2.0, max_new_tokens=12)[0]
    pipe = stillhouse.load(reference, device="cpu")
    (ours,) = pipe.generate(
        "a red tone", guidance=2, temperature=0, duration=theirs.shape[1] / 8000
    )
    assert len(ours) == 2 and not ours[0].equal(ours[1])
    torch.testing.assert_close(ours, theirs.clamp(-1, 1), atol=1e-4, rtol=0)


def test_stereo_samples_as_transformers_before_and_after_fine_tuning(pair, start, tmp_path):
    model, stock, _ = pair(channels=2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(stock)
    assert_greedy_as_transformers(stock, model, tokenizer)
    run = train(*TUNING, f"continue_from={stock}", "cache.use=true")
    export(resolve(run), tmp_path / "out")
    assert_greedy_as_transformers(run, type(model).from_pretrained(tmp_path / "out"), tokenizer)
    start(*STILLHOUSE, "sample", str(run), "--prompt", "a", "-o", "a.FLAC").succeed()
    info = soundfile.info(tmp_path / "a.FLAC")
    assert (info.format, info.channels) == ("FLAC", 2)


def test_a_mono_model_becomes_stereo_with_each_codebooks_weights(pair):
    _, stock, _ = pair()
    run = train(*TUNING, f"continue_from={stock}", "channels=2", "optim.lr=1e-12")
    mono, stereo = (stillhouse.load(each, device="cpu").model for each in (stock, run))
    for k, head in enumerate(stereo.decoder.lm_heads):
        torch.testing.assert_close(head.weight, mono.decoder.lm_heads[k // 2].weight)
    tokens, cond = torch.zeros(1, 6, 2).long(), Condition.of_text(torch.randn(1, 2, 24))
    torch.testing.assert_close(*stereo(tokens, cond)[0].view(3, 2, -1).unbind(1))
    with pytest.raises(UserError, match="needs a full fine-tune"):
        train(*TUNING, f"continue_from={stock}", "channels=2", "lora.rank=2")


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("transformer_lm.dim=512", "'model.width'"),
        ("transformer_lm.n_q=4", "'n_q'"),
        ("generate.lm.top_k=50", "'sampler.top_k'"),
        ("classifier_free_guidance.inference_coef=2", "'sampler.guidance'"),
        ("conditioners.description.t5.name=t5-base", "'model.text_encoder'"),
        ("interleave_stereo_codebooks.use=true", "channels=2"),
        ("conditioner=chroma2music", "model.melody=true"),
        ("model/lm/model_scale=small", "model=lm/small"),
        ("solver=musicgen/musicgen_base_32khz", "solver=musicgen model=lm/small."),
        ("dset=audio/example", "dset=audio datasource.train=PATH"),
    ],
)
def test_its_overrides_get_their_own_hint(override, hint):
    with pytest.raises(UserError, match=re.escape(hint)):
        compose(["solver=musicgen", override])


def test_every_hint_names_a_key_or_a_choice_that_exists():
    from stillhouse.base.schema import flatten, plain
    from stillhouse.config import audiocraft_hints as hints

    runs = (compose(ours.split()) for ours in hints._GROUPS.values() if "solver=" in ours)
    assert set(hints._KEYS.values()) <= {key for run in runs for key in flatten(plain(run.cfg))}
