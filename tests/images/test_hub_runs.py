"""Runs that start from the hub, with its real client and a small hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from support import card, train

from stillhouse.base import files, hub, model_folders
from stillhouse.base.errors import UserError
from stillhouse.launch.record import read_record

NAME, FIRST, SECOND = "lab/model", "a" * 40, "b" * 40
GATED = f"Access to model {NAME} is restricted. You must have access to it and be authenticated."


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlparse(self.path).path
        kind, revision, *name = path.partition(f"{NAME}/")[2].split("/", 2)
        commit = server.main if revision == "main" else revision
        if (stored := server.commits.get(commit)) is None:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if kind == "resolve" and server.gated:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo", "X-Error-Message": GATED})
        if kind == "resolve":
            body = stored[name[0]]
            return self.reply(200, body, {"X-Repo-Commit": commit, "ETag": etag(name[0], body)})
        tree = [
            {"type": "file", "path": own, "size": len(body), "oid": etag(own, body)}
            for own, body in stored.items()
        ]
        about = {"id": NAME, "sha": commit, "siblings": [{"rfilename": own} for own in stored]}
        return self.reply(200, json.dumps(tree if kind == "tree" else about).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


def etag(name, body):
    return hashlib.new("sha256" if name.endswith(".safetensors") else "sha1", body).hexdigest()


@pytest.fixture
def server(pipeline, tmp_path, monkeypatch):
    """A hub whose `main` is the first of two commits with other weights."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        folder, url = pipeline("ddpm"), f"http://127.0.0.1:{own.server_port}"
        first = {str(p.relative_to(folder)): p.read_bytes() for p in files.visible_files(folder)}
        second = {k: v[:-4] + bytes(4) if k.endswith("tensors") else v for k, v in first.items()}
        own.commits, own.main, own.gated = {FIRST: first, SECOND: second}, FIRST, False
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        yield own
        own.shutdown()


@pytest.mark.slow
def test_a_run_keeps_the_commit_that_it_began_with(server, brief, tmp_path):
    argv = [*brief("dmd", "ddpm"), f"teacher=//pretrained/{NAME}", "optim.max_updates=1"]
    run = train(*argv)
    teacher = card(run)["parents"]["teacher"]
    assert (teacher["revision"], read_record(run).commits) == (FIRST, {NAME: FIRST})

    server.main = SECOND
    assert hub.download(NAME, None).name == hub.locate(NAME)[1] == SECOND
    assert train(*argv) == run
    shutil.rmtree(tmp_path / "cache")
    longer = train(*argv, f"resume_from={run}", "optim.max_updates=2")
    assert card(longer)["parents"]["teacher"] == teacher

    shutil.rmtree(tmp_path / "cache")
    del server.commits[FIRST]
    with pytest.raises(UserError, match=f"hf download {NAME} --revision {FIRST}"):
        train(*argv)


def test_an_id_keeps_its_commit_while_it_is_pinned(server):
    with hub.pinning({}) as commits:
        hub.locate(NAME)
        server.main = SECOND
        hub.download(NAME, None)
        assert hub.locate(NAME)[1] == FIRST
    assert commits == {NAME: FIRST} and hub.locate(NAME)[1] == SECOND


def test_a_gated_model_gets_the_hubs_own_message(server):
    server.gated = True
    with pytest.raises(UserError, match=f"(?s){GATED}.*hf auth login"):
        hub.locate(NAME)


def test_the_cache_gives_the_hash_of_a_file_in_its_shared_store(server, tmp_path, monkeypatch):
    weights = model_folders.weight_files(hub.locate(NAME)[0] / "unet")[0]
    expected = files.sha256(weights)
    monkeypatch.delattr(files, "sha256")
    assert hub.sha256(weights) == expected
    assert publish_blob_to_shared_store(
        blob_path=str(weights.resolve()),
        xet_hash="c" * 64,
        cache_dir=tmp_path / "cache",
        expected_size=weights.stat().st_size,
    )
    assert weights.resolve().name == "c" * 64 and hub.sha256(weights) == expected
