"""Licences, ids and the choice of files, on folders and a cache that the tests write."""

import json
import sys

import huggingface_hub
import pytest
from huggingface_hub.utils import filter_repo_objects

from stillhouse.base import hub, model_folders, reading
from stillhouse.base.errors import UserError

MIT = "---\nlicense: mit\n---\n# Modèle\n"
READMES = {
    "plain": (MIT.encode(), "mit"),
    "BOM and CRLF": (MIT.replace("\n", "\r\n").encode("utf-8-sig"), "mit"),
    "UTF-16": (MIT.encode("utf-16"), "mit"),
    "blank lines and no body": (b"\n\n---\nlicense: mit\n---", "mit"),
    "list": (b"---\nlicense: [mit, apache-2.0]\n---\n", "mit, apache-2.0"),
    "named": (b"---\nlicense: other\nlicense_name: qwen\n---\n", "qwen"),
    "name alone": (b"---\nlicense_name: qwen\n---\n", None),
    "number": (b"---\nlicense: 2.0\n---\n", "2.0"),
    "broken model-index": (b"---\nlicense: mit\nmodel-index: [{}]\n---\n", "mit"),
    "no licence": (b"---\ntags: [a]\n---\nlicense: mit\n", None),
    "no front matter": (b"# A model\n" + MIT.encode(), None),
    "empty": (b"", None),
    "broken YAML": (b"---\nlicense: [mit\n---\n", None),
    "no mapping": (b"---\n- license\n---\n", None),
    "Latin-1": (MIT.encode("latin-1"), None),
    "too large": (MIT.encode() + b" " * reading.SMALL_BYTES, None),
    "missing": (None, None),
}


@pytest.mark.parametrize("case", READMES)
def test_the_licence_is_read_from_the_front_matter_in_silence(case, tmp_path, caplog):
    content, licence = READMES[case]
    if content is not None:
        (tmp_path / "README.md").write_bytes(content)
    assert model_folders.licence_of(tmp_path) == licence
    assert not caplog.records


def test_small_files_and_one_copy_of_each_folders_weights_are_downloaded(monkeypatch):
    wanted = [
        *(
            "model_index.json",
            "README.md",
            "LICENSE",
            "tokenizer/spiece.model",
            model_folders.LORA_FILE,
        ),
        *("unet/diffusion_pytorch_model.safetensors", "vae/diffusion_pytorch_model.bin"),
        *("text/model.safetensors.index.json", "text/model-00001-of-00002.safetensors"),
        *("text/model-00002-of-00002.safetensors", "half/model.fp16.safetensors"),
    ]
    spare = [
        *("v1.safetensors", "sample.png", "unet/LICENSE", "unet/diffusion_pytorch_model.bin"),
        *("unet/diffusion_pytorch_model.fp16.safetensors", "text/pytorch_model.bin"),
    ]
    chosen = []

    def snapshot_download(name, revision, allow_patterns):
        chosen.extend(filter_repo_objects(wanted + spare, allow_patterns=allow_patterns))
        return "folder"

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: wanted + spare)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    hub.download("some/model", None)
    assert chosen == wanted


def test_a_complete_cache_needs_no_download(tmp_path, monkeypatch):
    def offline(name, revision):
        raise OSError("no network")

    commit, repo = "a" * 40, tmp_path / "models--some--model"
    folder = repo / "snapshots" / commit
    folder.mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (folder / name).write_text("{}")
    # The hub lists AudioCraft's copy too, as for MusicGen, and it is not downloaded.
    names = [*(path.name for path in folder.iterdir()), *model_folders.AUDIOCRAFT_FILES]
    listing = {"format_version": 1, "files": {n: {"size": 2, "blob_id": n} for n in names}}
    (repo / "trees").mkdir()
    (repo / "trees" / f"{commit}.json").write_text(json.dumps(listing))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "download", offline)
    assert hub.locate("some/model") == (folder, commit)
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="no network"):
        hub.locate("some/model")


def test_a_codec_inside_a_checkpoint_needs_its_weights(tmp_path):
    (tmp_path / "audio_tokenizer").mkdir()
    for name in ("tokenizer.json", "model.safetensors", "audio_tokenizer/config.json"):
        (tmp_path / name).write_text("{}")
    assert not model_folders.is_complete(tmp_path)
    (tmp_path / "audio_tokenizer/model.safetensors").touch()
    assert model_folders.is_complete(tmp_path)


def test_a_second_tokenizer_needs_no_weights(tmp_path):
    (tmp_path / model_folders.INDEX).write_text('{"tokenizer_2": ["transformers", "T5Tokenizer"]}')
    (tmp_path / "tokenizer_2").mkdir()
    assert not model_folders.is_complete(tmp_path)
    (tmp_path / "tokenizer_2" / "tokenizer.json").write_text("{}")
    assert model_folders.is_complete(tmp_path)


def test_paths_and_ids_are_told_apart_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert hub.locate(str(tmp_path)) == (tmp_path, None)
    assert hub.is_id("gpt2") and hub.is_id("Wan-AI/Wan2.1-T2V-1.3B")
    for path in ("", "./missing", "a/b/c", "my model", "modèle"):
        with pytest.raises(UserError, match="not a hub id"):
            hub.locate(path)
    with pytest.raises(UserError, match="needs huggingface_hub"):
        model_folders.licence_of(tmp_path)
