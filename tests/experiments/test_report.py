import csv
import html.parser
import io
import json

import pytest

from jaxcil.errors import JaxcilError
from jaxcil.experiments import formats, metrics, report
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.results import Cost, Published, Results, Run, SplitRecord
from tests.support import command_line, set_flags

ODD = "=<b>&_%$x$"


def write(folder, lasts, images="one split", width=8, published=None):
    """`lasts` has each seed's last accuracy, or None if it has not finished."""
    runs = [Run(seed=seed, tasks=[[ODD], ["b"]], seconds=120) for seed in lasts]
    for run, last in zip(runs, lasts.values(), strict=True):
        run.record(metrics.Measurement(100, 100, [100], None))
        if last:
            run.record(metrics.Measurement(last, 100, [last, last], last))
    results = Results(
        method="vila",
        data=ODD,
        protocol=Experiment(data="", tasks=2, seeds=list(lasts)).protocol,
        settings={"width": width},
        checkpoints={},
        device={},
        versions={},
        runs=runs,
        split=SplitRecord(fingerprint="", images=images, kind="own", classes=2, train_images=4, test_images=2),
        cost=Cost(parameters=10**6, multiply_adds=10**9, model_bytes=10**6),
        published=published,
    )
    folder.mkdir(parents=True)
    results.write(folder / "results.json")


def tables(*folders):
    return report.tables(report.read(list(map(str, folders))))


def test_only_other_seeds_of_the_same_experiment_are_averaged(tmp_path):
    write(tmp_path / "a", {1: 80, 2: 90, 3: None}, published=Published(paper="VILA", row="vila", last=91.94))
    write(tmp_path / "b", {3: 100})
    write(tmp_path / "c-repeats-a-seed", {1: 10})
    write(tmp_path / "d-is-wider", {4: 20}, width=9)
    write(tmp_path / "e-has-another-split", {5: 30}, images="another")
    first, second = tables(tmp_path)
    headings, rows = first.cells()
    cells = dict(zip(headings, rows[0], strict=True))
    assert [cells[name] for name in ("Run", "Seeds", "Last", "Published last", "Minutes")] == [
        "a, b",
        "3",
        "90.00 ± 10.00",
        "91.94",
        "2.0",
    ]
    assert [row.figure("last") for row in first.rows[1:] + second.rows] == [(10, None), (20, None), (30, None)]
    assert "our own split" in second.title and "Published last" not in second.cells()[0]


def test_text_stays_text_in_every_format(tmp_path):
    write(tmp_path / ODD, {1: 80})
    found, texts, tags = tables(tmp_path / ODD), [], set()

    class Reader(html.parser.HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            assert dict(attributes).get("src", "data:").startswith("data:")

    Reader().feed(formats.web_page(found))
    assert texts.count(ODD) == 2 and "img" in tags and "b" not in tags
    (row,) = csv.DictReader(io.StringIO(formats.comma_separated(found)))
    assert (row["run"], row["last"], row["last_deviation"]) == (f"'{ODD}", "80.0", "")
    assert r"=\textless{}b\textgreater{}\&\_\%\$x\$ & 1 & 100.00 & 80.00" in formats.latex(found)
    assert r"| =\<b\>\&\_%\$x\$ | 1 | 100.00 | 80.00" in formats.markdown(found)


def test_nothing_to_report_is_explained(tmp_path):
    with pytest.raises(JaxcilError, match=r"holds no results\.json"):
        tables(tmp_path)
    write(tmp_path / "a", {1: None})
    with pytest.raises(JaxcilError, match="finished a seed"):
        tables(tmp_path)


def test_a_sweep_and_its_report_from_the_command_line(colours, frozen, tmp_path):
    flags = ["--data", colours, "--tasks", 2, *set_flags(frozen), "--sweep", "balance=0,0.5", "--out", tmp_path / "out"]
    swept = command_line("run", *flags)
    assert "balance-0.5" in swept.stdout, swept.stderr
    assert command_line("report", tmp_path / "out", "--out", tmp_path / "report.csv").returncode == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "report.csv").read_text())))
    assert [(row["run"], row["last"]) for row in rows] == [("balance-0", "100.0"), ("balance-0.5", "100.0")]
    # By hand, for 17 tokens of width 32: two blocks with an MLP of 128, one with an MLP of 64, and two embeddings.
    towers = 17 * 32 * (2 * (128 + 256 + 34) + (128 + 128 + 34) + 2 * 192)
    cost = json.loads((tmp_path / "out/balance-0/results.json").read_text())["cost"]
    assert cost["multiply_adds"] == pytest.approx(towers + 56 * 300 + 600 * 128 + 6 * 24, abs=2)
