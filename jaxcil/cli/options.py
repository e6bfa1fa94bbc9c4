"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

SOURCES = "Class folders, a label table, a zip or tar file, Parquet files or tfds:NAME."

Model = Annotated[str, Argument(metavar="MODEL", help="The model's folder.")]
Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCES)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Method = Annotated[
    str | None, Option(metavar="NAME", help="analytic, vila, privilege or a baseline.", show_default="analytic")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
Weights = Annotated[
    list[str] | None,
    Option("--weights", metavar="NAME=PATH", help="Where weights that have moved are now. May be repeated."),
]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Name unreadable images and go on without them.")]
