"""A report as Markdown, CSV, LaTeX or one self-contained web page. Users' text stays text in each."""

import base64
import csv
import html
import io
import re
from collections.abc import Callable, Sequence

from jaxcil.experiments import plots
from jaxcil.experiments.report import COSTS, FIGURES, NOTE, Table

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 90rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
h2 { font-size: 1.1rem; margin-top: 2.5rem } img { max-width: 100% } summary { cursor: pointer }
div { overflow-x: auto; margin-bottom: 1rem }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #ddd } td { white-space: nowrap }
th:first-child, td:first-child { text-align: left }
"""


def markdown(tables: Sequence[Table]) -> str:
    def text(raw: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(raw.split()))

    lines = []
    for table in tables:
        headings, rows = table.cells()
        lines += [
            f"## {text(table.title)}",
            "",
            f"| {' | '.join(headings)} |",
            "|---" + "|--:" * len(headings[1:]) + "|",
        ]
        lines += [*(f"| {' | '.join(map(text, row))} |" for row in rows), ""]
    return "\n".join([*lines, NOTE, ""])


def comma_separated(tables: Sequence[Table]) -> str:
    def text(raw: str) -> str:
        return f"'{raw}" if raw.lstrip().startswith(("=", "+", "-", "@")) else raw  # A spreadsheet would run it.

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    figures = [f"{name}{kind}" for name in FIGURES for kind in ("", "_deviation", "_published")]
    writer.writerow(["split", "run", "method", "seeds", *figures, *COSTS])
    for table in tables:
        for row in table.rows:
            values = [value for name in FIGURES for value in (*row.figure(name), row.published(name))] + row.costs
            numbers = ["" if value is None else round(value, 4) for value in values]
            writer.writerow([*map(text, (table.title, row.label, row.results.method)), len(row.results.runs), *numbers])
    return file.getvalue()


def latex(tables: Sequence[Table]) -> str:
    def text(raw: str) -> str:
        return "".join(_LATEX.get(symbol, symbol) for symbol in " ".join(raw.split()))

    lines = ["% Needs the booktabs and graphicx packages."]
    for table in tables:
        headings, rows = table.cells()
        first, *others = (" & ".join(map(text, row)) + r" \\" for row in [headings, *rows])
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{text(table.title)}}}", r"\resizebox{\linewidth}{!}{%"]
        lines += [rf"\begin{{tabular}}{{l{'r' * len(headings[1:])}}}", r"\toprule", first, r"\midrule", *others]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def web_page(tables: Sequence[Table]) -> str:
    def tags(name: str, *texts: str) -> str:
        return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

    def picture(png: bytes, description: str) -> str:
        return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'

    parts = ['<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">']
    parts += [tags("title", "jaxcil report"), f"<style>{_STYLE}</style>", tags("h1", "jaxcil report"), tags("p", NOTE)]
    for table in tables:
        headings, rows = table.cells()
        parts += [tags("h2", table.title), f"<div><table><tr>{tags('th', *headings)}</tr>"]
        parts += [*(f"<tr>{tags('td', *row)}</tr>" for row in rows), "</table></div>"]
        parts.append(picture(plots.curves_png(table.rows), "Accuracy after each task, for every run"))
        for label, results in table.rows:
            first = results.runs[0]
            parts += ["<details>", tags("summary", f"{label}: task matrix and classes")]
            parts += [picture(plots.accuracy_png(results), "Accuracy curves and the task matrix")]
            parts += [tags("p", f"The tasks of seed {first.seed}:"), "<ol>", tags("li", *map(", ".join, first.tasks))]
            parts.append("</ol></details>")
    return "\n".join([*parts, "</html>", ""])


BY_SUFFIX: dict[str, Callable[[Sequence[Table]], str]] = {
    ".md": markdown,
    ".csv": comma_separated,
    ".tex": latex,
    ".html": web_page,
}
