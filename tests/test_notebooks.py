import nbclient
import nbformat
import pytest

from tests.support import ROOT


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb")))
def test_notebooks_run_on_tiny_models(name, frozen, small, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    parameters.source += f"\nWIDTHS = [64]\nSETTINGS = {small if 'resume' in name else frozen!r}"
    nbclient.execute(notebook, cwd=tmp_path)
    assert notebook.cells[-1].outputs[-1].data.keys() & {"text/plain", "image/png"}
