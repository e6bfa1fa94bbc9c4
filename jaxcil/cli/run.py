"""`jaxcil run`."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxcil.cli import terminal
from jaxcil.cli.options import SOURCES, Assignments, Method
from jaxcil.cli.report import show
from jaxcil.errors import UsageError


def run(
    out: Annotated[str, Option(metavar="DIR", help="Where results and models go: a folder or a gs:// path.")],
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", exists=True, dir_okay=False, help="A YAML file.")
    ] = None,
    data: Annotated[str | None, Option(metavar="SOURCE", help=SOURCES)] = None,
    method: Method = None,
    tasks: Annotated[int | None, Option(metavar="T", help="How many tasks.", show_default="10")] = None,
    base: Annotated[int | None, Option(metavar="B", help="Few-shot: classes in the first task.")] = None,
    ways: Annotated[int | None, Option(metavar="N", help="Few-shot: classes in each later task.")] = None,
    shots: Annotated[int | None, Option(metavar="K", help="Few-shot: images of each later class.")] = None,
    seeds: Annotated[str | None, Option(metavar="A,B", help="One run for each.", show_default="1993")] = None,
    assignments: Assignments = None,
    sweeps: Annotated[
        list[str] | None, Option("--sweep", metavar="KEY=A,B", help="One run for each value. May be repeated.")
    ] = None,
    only: Annotated[str | None, Option(metavar="A,B", help="Run only these labels of a sweep.")] = None,
    keep: Annotated[int, Option(min=1, metavar="N", help="How many tasks' models to keep.")] = 1,
    save_every: Annotated[float, Option(min=0, metavar="SECONDS", help="How often training is saved.")] = 60,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log each task's figures for TensorBoard.")] = False,
    hosts: Annotated[
        str | None,
        Option(metavar="auto|I/N@ADDRESS", help="Join other hosts: as a cluster says, or as host I of N, from 0."),
    ] = None,
) -> None:
    """Learn a data set task by task and measure it. The same command resumes a stopped run."""
    try:
        from jaxcil.experiments import loop, report
        from jaxcil.experiments.sweeps import build

        flags: dict[str, object] = {"data": data, "method": method, "seeds": seeds and seeds.split(",")}
        flags |= {"tasks": tasks, "base": base, "ways": ways, "shots": shots}
        labels = [word.strip() for word in (only or "").split(",") if word]
        points = build(config, flags, assignments or [], sweeps or [], labels)
        if hosts:
            _join(hosts)
        options = loop.Options(keep, save_every, terminal.progress, terminal.show_task, tensorboard)
        found = dict(loop.sweep(points, out, options))
    except KeyboardInterrupt:
        terminal.say("Stopped. Run the same command to continue.")
        raise typer.Exit(1) from None
    if "" in found:
        terminal.show_results(found[""], out)
    else:
        show(report.tables(found))


def _join(hosts: str) -> None:
    import jax

    given = re.fullmatch(r"(\d+)/(\d+)@(.+:\d+)", hosts)
    if not (given or hosts == "auto"):
        raise UsageError(f"--hosts takes auto, or I/N@ADDRESS such as 0/2@10.0.0.1:1234, not {hosts!r}.")
    # Only the first host would write that cache, and hosts that differ in what they have cached can hang.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        if given:
            jax.distributed.initialize(given[3], int(given[2]), int(given[1]), cluster_detection_method="deactivate")
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise UsageError(f"Could not join the other hosts: {error} Give --hosts I/N@ADDRESS, with I below N.") from None
