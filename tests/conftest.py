import os
import tempfile
from pathlib import Path
from unittest import mock

import hypothesis
import pytest

from tests import shapes, tiny

shapes.enforce()

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    """All tests and the processes that they start compile each program once."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    # Tiny models spend their time in the compiler, not in its output.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # The reference libraries download too, and a timeout of years overflows their HTTP client.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Idle threads spin, and would starve the other worker.
    os.environ.update(JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0", JAX_COMPILATION_CACHE_MAX_SIZE=str(10**9))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A log may name a file outside UTF-8, which a worker could not send."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True, scope="session")
def float32_by_default():
    """So that the oracles hold on an accelerator too. Tests of bfloat16 ask for it."""
    with mock.patch.multiple("jaxcil.devices", has_bfloat16=lambda: False, cpu_has_bfloat16=lambda: False):
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JAXCIL_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("JAXCIL_CACHE_GB", raising=False)


@pytest.fixture(scope="session")
def shared():
    """Real images and features. Tests that use them may also download real weights."""
    if not os.environ.get("JAXCIL_SHARED"):
        pytest.skip("JAXCIL_SHARED is not set")
    return Path(os.environ["JAXCIL_SHARED"]).resolve() / "data"


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny.write_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return tiny.write_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return tiny.write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def small(vit, clip):
    """VILA's settings at a size that runs in a moment."""
    return {"encoders": [vit, clip], "width": 600, "epochs": 2, "rank": 4, "batch_size": 8, "templates": ["a {}."]}


@pytest.fixture(scope="session")
def frozen(vit, clip):
    """The same for the default method."""
    return {"encoders": [vit, clip], "width": 600, "ridge": 0.05}


@pytest.fixture(scope="session")
def small_pkt(tmp_path_factory):
    """PriViLege's settings at a size that runs in a moment. The third block stays frozen."""
    encoder = tiny.write_vit(tmp_path_factory.mktemp("deeper"), depth=3)
    text_encoder = tiny.write_bert(tmp_path_factory.mktemp("bert"))
    return {
        "encoders": encoder,
        "text_encoder": text_encoder,
        "epochs": 2,
        "batch_size": 8,
        "incremental_batch_size": 20,
    }
