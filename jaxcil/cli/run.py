"""`jaxcil run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxcil.cli import terminal
from jaxcil.cli.options import Assignments


def run(
    out: Annotated[str, Option(metavar="DIR", help="Where results and models go.")],
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", exists=True, dir_okay=False, help="A YAML file.")
    ] = None,
    data: Annotated[str | None, Option(metavar="SOURCE", help="Class folders, Parquet or tfds:NAME.")] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="analytic, vila or privilege.", show_default="analytic")
    ] = None,
    tasks: Annotated[int | None, Option(metavar="T", help="How many tasks.", show_default="10")] = None,
    base: Annotated[int | None, Option(metavar="B", help="Few-shot: classes in the first task.")] = None,
    ways: Annotated[int | None, Option(metavar="N", help="Few-shot: classes in each later task.")] = None,
    shots: Annotated[int | None, Option(metavar="K", help="Few-shot: images of each later class.")] = None,
    seeds: Annotated[str | None, Option(metavar="A,B", help="One run for each.", show_default="1993")] = None,
    assignments: Assignments = None,
    keep: Annotated[int, Option(min=1, metavar="N", help="How many tasks' models to keep.")] = 1,
    save_every: Annotated[float, Option(min=0, metavar="SECONDS", help="How often training is saved.")] = 60,
) -> None:
    """Learn a data set task by task and measure it. The same command resumes a stopped run."""
    try:
        from jaxcil.experiments.config import build
        from jaxcil.store.files import local_path

        flags: dict[str, object] = {"data": data, "method": method, "seeds": seeds and seeds.split(",")}
        flags |= {"tasks": tasks, "base": base, "ways": ways, "shots": shots}
        experiment, folder = build(config, flags, assignments or []), local_path(out)

        from jaxcil.experiments import loop

        results = loop.run(experiment, folder, loop.Options(keep, save_every, terminal.progress, terminal.show_task))
    except KeyboardInterrupt:
        terminal.say("Stopped. Run the same command to continue.")
        raise typer.Exit(1) from None
    terminal.show_results(results, folder)
