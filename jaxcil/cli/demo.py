"""`jaxcil demo`."""

import tempfile
from typing import Annotated

from typer import Option

from jaxcil.cli import terminal


def demo(
    out: Annotated[str | None, Option(metavar="DIR", help="Keep the results and the model here.")] = None,
) -> None:
    """Learn ten handwritten digits, two at a time, with real pretrained weights."""
    terminal.say("VILA learns ten handwritten digits, two at a time, and never sees an earlier task's images again.")
    terminal.say("The first run downloads 1.2 GB of weights.")

    from jaxcil.experiments import loop
    from jaxcil.experiments.demo import EXPERIMENT, digits
    from jaxcil.store.files import local_path

    options = loop.Options(progress=terminal.progress, after_task=terminal.show_task)
    with tempfile.TemporaryDirectory() as temporary:
        folder = local_path(out or temporary)
        results = loop.run(EXPERIMENT, folder, options, digits())
    terminal.show_results(results, folder if out else None)
    terminal.say("For your own images: jaxcil learn my.model FOLDER, then jaxcil predict my.model PHOTO")
