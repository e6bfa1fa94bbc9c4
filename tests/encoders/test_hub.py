"""The real Hub client, against a Hub that lives in this process."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

from jaxcil import Classifier
from jaxcil.encoders import checkpoint
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.encoders.text import TextEncoder
from jaxcil.errors import JaxcilError
from tests.support import python

TOKENIZER = ("vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json")


class Hub:
    def __init__(self, cache):
        self.cache, self.heads, self.commits = cache, {}, {}
        self.requests, self.downloads, self.longest_timeout = 0, [], 0
        self.obstacle = lambda file: None  # It may answer in a file's place, or raise.

    def publish(self, repository, folder, without=(), **config):
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name not in without}
        if config:
            files["config.json"] = json.dumps(json.loads(files.get("config.json", "{}")) | config).encode()
        self.heads[repository] = commit = f"{len(self.commits) + 1:040}"
        self.commits[commit] = files

    def evict(self, *names):
        for path in self.cache.glob("*/snapshots/*/*"):
            if path.name in names:
                path.resolve().unlink()
                path.unlink(missing_ok=True)

    def __call__(self, request):
        self.requests += 1
        self.longest_timeout = max(self.longest_timeout, request.extensions["timeout"]["connect"] or 0)
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        match = re.fullmatch(pattern, request.url.path)
        if not match or match[1] not in self.heads:
            return httpx2.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        repository, action, revision, name = match.groups()
        files = self.commits[commit := revision if revision in self.commits else self.heads[repository]]
        if action == "tree":
            listing = [{"type": "file", "path": k, "size": len(v), "oid": self._oid(v)} for k, v in files.items()]
            return httpx2.Response(200, json=listing)
        if action != "resolve":
            return httpx2.Response(200, json={"id": repository, "sha": commit})
        if answer := self.obstacle(name):
            return answer
        if request.method == "GET":
            self.downloads.append(name)
        headers = {"X-Repo-Commit": commit, "ETag": self._oid(files[name])}
        return httpx2.Response(200, headers=headers, content=files[name])

    @staticmethod
    def _oid(content):
        return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its tries.
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(hub)))
    yield hub
    huggingface_hub.set_client_factory(default_client_factory)


def tokens(name):
    return TextEncoder(Checkpoint(name)).tokenize(["a cat"])[0].tolist()


def test_a_cached_checkpoint_needs_no_network(hub, clip):
    hub.publish("some/clip", clip)
    assert tokens("some/clip") == tokens(clip)
    hub.requests = 0
    assert tokens("some/clip") == tokens(clip)
    assert hub.requests == 0


def test_opening_a_cached_checkpoint_imports_no_http_library(hub, vit, monkeypatch):
    hub.publish("some/vit", vit)
    Checkpoint("some/vit")
    monkeypatch.setenv("HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import sys; from jaxcil.encoders.checkpoint import Checkpoint as C; C('some/vit'); print(*sys.modules)"
    modules = python("-c", code).stdout.split()
    assert "huggingface_hub" in modules and "httpx2" not in modules


def test_a_model_that_cannot_run_is_refused_before_its_weights_are_downloaded(hub, vit):
    hub.publish("some/resnet", vit, architecture="resnet50")
    with pytest.raises(JaxcilError, match="resnet50, which jaxcil cannot run"):
        Checkpoint("some/resnet")
    assert hub.downloads == ["config.json"]
    hub.requests = 0
    with pytest.raises(JaxcilError, match="cannot run"):
        Checkpoint("some/resnet")
    assert hub.requests == 0


@pytest.mark.parametrize("listed", [True, False])  # A cache that another library filled has no list of the files.
@pytest.mark.parametrize("lost", [TOKENIZER, ["merges.txt"], ["preprocessor_config.json"]])
def test_an_incomplete_cache_is_completed(hub, clip, lost, listed):
    hub.publish("some/clip", clip)
    Checkpoint("some/clip")
    hub.evict(*lost)
    if not listed:
        shutil.rmtree(hub.cache / "models--some--clip/trees")
    hub.downloads.clear()
    assert tokens("some/clip") == tokens(clip)
    assert hub.downloads and set(hub.downloads) <= set(lost)


@pytest.mark.parametrize("error", [httpx2.RemoteProtocolError, httpx2.ReadTimeout, httpx2.ReadError])
def test_a_dropped_download_gets_a_message_and_can_be_repeated(hub, vit, error):
    def drop(file):
        if file.endswith(".safetensors"):
            raise error("the connection was closed")

    hub.publish("some/vit", vit)
    hub.obstacle = drop
    with pytest.raises(JaxcilError, match=r"Could not get some/vit.*the network and try again"):
        Checkpoint("some/vit")
    hub.obstacle = lambda file: None
    assert Checkpoint("some/vit").identity == Checkpoint(vit).identity


@pytest.mark.parametrize(("status", "gated"), [(401, ""), (403, ".safetensors")])
def test_a_gated_or_private_model_says_to_log_in(hub, vit, status, gated):
    hub.publish("some/vit", vit)
    hub.obstacle = lambda file: file.endswith(gated) and httpx2.Response(status, headers={"X-Error-Code": "GatedRepo"})
    for name in ("some/vit", "some/private"):
        with pytest.raises(JaxcilError, match="hf auth login"):
            Checkpoint(name)


def test_a_clip_without_a_tokenizer_borrows_the_shared_one(hub, clip, monkeypatch):
    monkeypatch.setattr(checkpoint, "_CLIP_VOCABULARY", Checkpoint(clip).text.tower.vocabulary)
    hub.publish("laion/clip", clip, without=TOKENIZER)
    hub.publish("openai/clip-vit-base-patch32", clip)
    assert tokens("laion/clip") == tokens(clip)
    assert sum(file.endswith(".safetensors") for file in hub.downloads) == 1
    hub.requests = 0
    assert tokens("laion/clip") == tokens(clip)
    assert hub.requests == 0


def test_a_model_fetches_the_commit_that_it_learned_with(hub, vit, colours, tmp_path):
    hub.publish("some/vit", vit)
    model = Classifier(encoders="some/vit", width=64).learn(colours)
    model.save(tmp_path / "model")
    hub.publish("some/vit", vit, architecture="resnet50")
    shutil.rmtree(hub.cache)
    assert Classifier.load(tmp_path / "model").predict(colours / "test/red") == model.predict(colours / "test/red")


def test_a_model_keeps_the_layout_that_it_read_when_the_cache_gains_another(hub, clip, tmp_path):
    both = shutil.copytree(clip, tmp_path / "both")
    vision = {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8}
    text = {"context_length": 24, "vocab_size": 99, "width": 64, "heads": 1, "layers": 1}
    config = {"model_cfg": {"embed_dim": 24, "vision_cfg": vision, "text_cfg": text}, "preprocess_cfg": {}}
    (both / "open_clip_config.json").write_text(json.dumps(config))
    (both / "open_clip_model.safetensors").write_bytes(b"other bytes")
    hub.publish("some/clip", both)
    huggingface_hub.snapshot_download("some/clip", allow_patterns="open_clip*")  # As open_clip leaves it.
    identity = (first := Checkpoints())["some/clip"].identity
    huggingface_hub.snapshot_download("some/clip")
    assert Checkpoints(first.identities, origins=first.origins())["some/clip"].identity == identity
    assert Checkpoint("some/clip").identity != identity


def test_a_timeout_of_years_is_cut_to_what_the_http_client_can_wait(hub, vit, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    hub.publish("a/vit", vit)
    assert Checkpoint("a/vit").image and 0 < hub.longest_timeout < 2**31 / 1000
