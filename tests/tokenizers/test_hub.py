"""Models named hf://, against a hub of the tests' own on the loopback interface."""

import concurrent.futures
import hashlib
import http.server
import json
import os
import re
import threading
import time
import urllib.parse

import huggingface_hub
import pytest
from huggingface_hub import constants

import tfpp
from tfpp import ConfigError
from tfpp.tokenizers.sources.bundles import recording
from tfpp.tokenizers.sources.hub import _ask_hub

CASED = {
    "vocab.txt": "[UNK]\nhello\nHello\n",
    "tokenizer_config.json": '{"do_lower_case": false}',
    "model.safetensors": "weights",
}
UNCASED = {**CASED, "tokenizer_config.json": '{"do_lower_case": true}'}
GPT2 = {"vocab.json": '{"Ġ": 0, "a": 1, "aa": 2}', "merges.txt": "a a\n"}
REPOS = {
    "o/cased": {"main": CASED, "release/v1": UNCASED},
    "o/gated": {"main": CASED},
    "o/gpt2": {"main": GPT2},
    "o/nested": {
        "main": {
            "tokenizer.json": "not this one",
            **{f"tokenizer/{name}": text for name, text in CASED.items()},
            "tokenizer/additional_chat_templates/tools.jinja": "tools",
        }
    },
}


def commit_of(files):
    return hashlib.sha1(json.dumps(files).encode()).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    def do_GET(self):
        path = urllib.parse.urlsplit(self.path).path
        is_api = path.startswith("/api/models/")
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        self.server.requests.append(path)
        if self.server.limited.get((self.command, is_api)):
            self.server.limited[self.command, is_api] -= 1
            return self.reply(429, RateLimit='"api";r=0;t=41')
        failure = self.server.failure if path.endswith(self.server.failing) else None
        if failure in ("drop", "offline"):
            return self.connection.close()
        if failure:
            return self.reply(failure)
        branches = self.server.repos.get(f"{owner}/{name}")
        if branches is None:
            return self.reply(401, X_Error_Code="RepoNotFound")
        revisions = {**branches, **{commit_of(files): files for files in branches.values()}}
        files = revisions.get(urllib.parse.unquote(rest[1]) if rest else "main")
        if files is None:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if is_api and rest[:1] == ["tree"]:
            tree = [{"type": "file", "path": p, "size": len(files[p]), "oid": "0"} for p in files]
            return self.reply(200, json.dumps(tree))
        if is_api:
            siblings = [{"rfilename": file} for file in files]
            return self.reply(
                200, json.dumps({"id": name, "sha": commit_of(files), "siblings": siblings})
            )
        if name == "gated":
            return self.reply(401, X_Error_Code="GatedRepo")
        text = files["/".join(rest[2:])]
        self.server.served.add("/".join(rest[2:]))
        etag = hashlib.sha1(text.encode()).hexdigest()
        return self.reply(200, text, X_Repo_Commit=commit_of(files), ETag=f'"{etag}"')

    do_HEAD = do_GET


def restart():
    """Forgets what a new process would not know."""
    _ask_hub.cache_clear()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.repos, server.served, server.failure, server.failing = dict(REPOS), set(), None, ""
    # How many more requests of each kind get a 429, by their method and whether they are the API's.
    server.limited, server.requests, server.waits = {}, [], []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", server.waits.append)  # between the client's retries
    restart()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(params=[429, "drop", "offline"])
def cut_off(request, hub, monkeypatch):
    def cut():
        restart()
        hub.failure = request.param
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")
        causes = {429: "status 429", "drop": "the download failed", "offline": "HF_HUB_OFFLINE"}
        return causes[request.param]

    return cut


def hello(model, **options):
    return tfpp.get_tokenizer(model, **options).to_int("Hello")


def test_only_tokenizer_files_are_fetched(hub):
    assert hello("hf://o/cased") == hello("hf://o/cased/") == [2]
    assert hub.served == {"vocab.txt", "tokenizer_config.json"}


def test_a_whole_cache_serves_offline(hub, monkeypatch):
    models = "hf://o/cased", "hf://o/cased@release/v1", "hf://o/nested/tokenizer"
    assert list(map(hello, models)) == [[2], [1], [2]]
    restart()
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert list(map(hello, models)) == [[2], [1], [2]]
    assert not hub.requests


def test_a_cached_commit_needs_no_hub(cut_off):
    hello("hf://o/cased")
    cut_off()
    assert hello(f"hf://o/cased@{commit_of(CASED)}") == [2]


@pytest.mark.parametrize("failure", [429, 503, "drop"])
def test_a_host_that_cannot_ask_does_not_use_its_older_cache(hub, failure):
    assert hello("hf://o/cased") == [2]
    restart()
    hub.repos["o/cased"], hub.failure = {"main": UNCASED}, failure
    with pytest.raises(ConfigError, match="cache may be older") as error:
        hello("hf://o/cased")
    assert hello(re.search(r"hf://\S+@\w+", str(error.value))[0]) == [2]


@pytest.mark.parametrize("kind", [("GET", True), ("HEAD", False), ("GET", False)])
def test_a_rate_limit_is_waited_out(hub, kind):
    hub.limited[kind] = 2
    assert hello("hf://o/cased") == [2]
    assert hub.limited[kind] == 0 and max(hub.waits) >= 41


def test_a_repository_is_listed_once(hub):
    models = ["hf://o/cased", "hf://o/cased@main", "hf://o/gpt2", "hf://o/gpt2/vocab.json"] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(tfpp.get_tokenizer, models))
    assert sum(path.startswith("/api/models") for path in hub.requests) == 2


def test_the_commits_of_a_config_string_are_recorded(hub):
    hello("hf://o/cased")
    with recording() as recorder, recording():  # A block inside hides nothing from the outer one.
        tfpp.get_preprocess_fn("bert_tokenize('hf://o/cased')|bpe_tokenize('hf://o/gpt2')")
    hello("hf://o/nested/tokenizer")
    assert recorder.commits == {"o/cased@main": commit_of(CASED), "o/gpt2@main": commit_of(GPT2)}


@pytest.mark.parametrize("by_tfpp", [True, False])
def test_a_partial_cache_is_an_error(cut_off, by_tfpp):
    if by_tfpp:
        assert hello("hf://o/cased/vocab.txt", lower_case=True) == [1]
    else:
        huggingface_hub.hf_hub_download("o/cased", "vocab.txt")
    with pytest.raises(ConfigError, match=f"{cut_off()}.*the cache lacks"):
        hello(f"hf://o/cased@{commit_of(CASED)}")


def test_a_download_by_the_hubs_own_client_serves_offline(hub, monkeypatch):
    assert hello("hf://o/cased") == [2]
    restart()
    hub.repos["o/cased"] = {"main": UNCASED}
    huggingface_hub.snapshot_download("o/cased")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with recording() as recorder:
        assert hello("hf://o/cased") == [1]
    assert recorder.commits == {"o/cased@main": commit_of(UNCASED)}


def test_a_connection_that_drops_halfway(hub):
    hub.failure, hub.failing = "drop", "tokenizer_config.json"
    with pytest.raises(ConfigError, match=r"lacks tokenizer_config.json. Check the network"):
        hello("hf://o/cased")
    hub.failure = None
    assert hello("hf://o/cased") == [2]


def test_a_file_means_the_same_whatever_else_is_cached(hub):
    assert tfpp.get_tokenizer("hf://o/gpt2/vocab.json").to_int("aaa") == [2, 1]
    hello("hf://o/cased")
    with pytest.raises(ConfigError, match="nothing says whether its model lower-cases"):
        hello("hf://o/cased/vocab.txt")


def test_subfolders_and_revisions(hub):
    assert tfpp.get_tokenizer("hf://o/nested/tokenizer").chat_templates == {"tools": "tools"}
    assert hello("hf://o/cased@release%2Fv1") == [1]
    assert hello("hf://o/cased@release/v1/vocab.txt", lower_case=False) == [2]
    assert hello(f"hf://o/cased@{commit_of(CASED)}") == [2]


def test_only_a_new_process_follows_a_new_commit(hub):
    assert hello("hf://o/cased") == [2]
    hub.repos["o/cased"] = {"main": UNCASED}
    assert hello("hf://o/cased") == [2]
    restart()
    assert hello("hf://o/cased") == [1]


def test_a_saved_tokenizer_that_was_uploaded(hub, tmp_path):
    saved = tmp_path / "saved"
    tfpp.get_tokenizer("hf://o/nested/tokenizer", special_tokens=["<a>"]).save(saved)
    files = {os.path.relpath(p, saved): p.read_text() for p in saved.rglob("*.*")}
    hub.repos["o/mine"] = {"main": files}
    assert tfpp.get_tokenizer("hf://o/mine").digest == tfpp.get_tokenizer(saved).digest


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("o/gated", "is gated. Accept its terms at .*/o/gated, then log in"),
        ("o/missing", "does not exist, or you have no access.*HF_TOKEN"),
        ("o/cased@v9/vocab.txt", "has no revision 'v9'"),
        ("o/cased/nothing", "has no file or folder 'nothing'"),
        ("o/a b", "not of the form"),
        ("", "not of the form"),
    ],
)
def test_errors_give_the_cause_and_the_fix(hub, model, message):
    with pytest.raises(ConfigError, match=message):
        hello(f"hf://{model}")
