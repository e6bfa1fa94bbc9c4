import io

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from jaxcil.experiments import plots
from jaxcil.experiments.diagnostics import charts
from jaxcil.model.outcomes import Evaluation, Prediction

pytestmark = pytest.mark.filterwarnings("error:Glyph")

ONE, TWO = "\U00050001", "\U00050002"  # Unassigned, so no machine's fonts have them.


def confusion(*names):
    evaluation = Evaluation.of(names, [Prediction("", name, 1.0, []) for name in names], {})
    return Image.open(io.BytesIO(plots.confusion_png(evaluation)))


def write_font(path):
    """Two triangles, for `ONE` and `TWO`."""
    glyphs = {}
    for name, apex in {".notdef": 400, "one": 0, "two": 800}.items():
        (pen := TTGlyphPen(None)).moveTo((0, 0))
        pen.lineTo((apex, 800))
        pen.lineTo((800, 0))
        pen.closePath()
        glyphs[name] = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(ONE): "one", ord(TWO): "two"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


def test_names_that_no_font_can_draw_are_numbered_with_a_key(caplog):
    assert confusion("a", ONE, TWO).info["Description"] == f"#2 {ONE}\n#3 {TWO}"
    assert f"#2 {ONE}, #3 {TWO}" in caplog.text
    names = ["кот", ONE, f"dog {ONE}{TWO}", "a\0b"]
    bars, curves = charts.bars(dict.fromkeys(names, 1), "x"), charts.curves({name: [1] for name in names}, "x", "y")
    for figure, texts in ((bars, bars.axes[0].get_yticklabels()), (curves, curves.legends[0].get_texts())):
        assert [text.get_text() for text in texts] == ["кот", "#2", "#3 dog ...", "#4 a...b"]
        figure.savefig(io.BytesIO())


def test_a_newly_installed_font_draws_them(tmp_path, monkeypatch, caplog):
    (tmp_path / "damaged.ttf").write_text("nonsense")
    files = [write_font(tmp_path / "triangles.ttf"), str(tmp_path / "damaged.ttf")]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: files)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    assert not np.array_equal(confusion("a", ONE), confusion("a", TWO))
    assert "numbers them" not in caplog.text
