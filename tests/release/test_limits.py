"""Input beyond the limits of docs/formats.md."""

import gzip

import pytest

from stillhouse import load
from stillhouse.base import reading
from stillhouse.base.errors import UserError
from stillhouse.cli.job import run_job
from stillhouse.config.compose import compose
from stillhouse.data.audio.manifest import read_manifest
from stillhouse.data.prompts import read_prompts

ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40))
LONG = "a: &a " + "x" * 100_000 + "\nb: [" + "*a," * 30 + "]"
MANY = "a: &a x\noverrides: [" + "*a," * 100_000 + "]"
MERGES = "a: &a {k: " + "x" * 100_000 + "}\nb: [" + "{<<: *a}," * 30 + "]"


def job(path):
    run_job(path, True, False, None)


@pytest.mark.parametrize(
    ("name", "text", "read", "message"),
    [
        ("card.yaml", "name: " + "x" * 2**20, load, "more than the 1 MB"),
        ("card.yaml", "a: 1\nb: " + "[" * 100_000, load, "line 2 is nested more than 32 deep"),
        ("card.yaml", ALIASES, load, "line 16 .* 200,000 values"),
        ("card.yaml", CHAIN, load, "line 32 is nested"),
        ("card.yaml", LONG, load, "line 2 .* 2,000,000 characters"),
        ("job.yaml", MERGES, job, "line 2 .* 2,000,000 characters"),
        ("job.yaml", MANY, job, "line 2 .* 1,000 aliases"),
        ("job.yaml", "overrides: &a [*a]", job, "line 1 is nested"),
        ("job.yaml", "model_id: 2026-13-45", job, "Cannot read .*month"),
        ("job.json", "[" * 100_000, job, "nested more than 32 deep"),
        ("job.json", '{"a":' * 33 + "1" + "}" * 33, job, "nested more than 32 deep"),
        ("job.json", '{\n"a": 1,\n}', job, "line 3 is not valid JSON"),
        ("a.jsonl", '"a"\n' + "[" * 40 + "]" * 40, read_prompts, "line 2 is nested"),
        ("a.txt", "a\n" + "b" * (2**20 + 1), read_prompts, "line 2 is longer"),
        (
            "a.csv",
            "x" * 200_000 + "\ncaption\n" + "a\n" + "b" * 200_000,
            read_prompts,
            "line 4: field",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_it_is_refused_by_name(name, text, read, message, tmp_path):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message) as error:
        read(path)
    assert name in str(error.value) and len(str(error.value)) < 400


def test_the_deepest_that_is_allowed_is_read():
    text = "[" * 32 + "1" + "]" * 32
    assert reading.parse_json(f"[{text[1:-1]}, [], []]", "") and reading.parse_yaml(text, "")


def test_a_list_is_refused_before_it_is_read_or_unpacked(tmp_path, monkeypatch):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(reading.LIST_BYTES + 1)
    with pytest.raises(UserError, match="more than the 1,024 MB"):
        read_prompts(tmp_path / "a.txt")
    monkeypatch.setattr(reading, "LIST_BYTES", 2**20)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"\n" * 2**21))
    with pytest.raises(UserError, match="more than the 1 MB"):
        read_manifest(tmp_path / "a.jsonl.gz")


def test_another_encoding_is_named_with_its_line(tmp_path):
    (tmp_path / "a.txt").write_bytes("one\r\ntwo\r\nBär".encode("latin1"))
    with pytest.raises(UserError, match="line 3 is not UTF-8"):
        read_prompts(tmp_path / "a.txt")


def test_overrides_and_config_files_have_limits_too(home):
    with pytest.raises(UserError, match="freeze is nested more than 32 deep"):
        compose(["freeze=" + "[" * 5000])
    (home / "config" / "dset" / "mine.yaml").write_text(ALIASES)
    with pytest.raises(UserError, match=r"dset/mine\.yaml, line 16"):
        compose(["dset=mine"])
