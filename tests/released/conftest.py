import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), folder)
    return folder


@pytest.fixture
def expected(unpacked, monkeypatch):
    """What the release made of its own files. The test works among them, offline, as `record.py` did."""
    monkeypatch.chdir(unpacked)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(unpacked / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return json.loads((unpacked / "expected.json").read_text())
