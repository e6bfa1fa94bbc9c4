"""`jaxcil info`."""

import json

from jaxcil.cli import terminal
from jaxcil.cli.options import AsJson, Model


def info(path: Model, as_json: AsJson = False) -> None:
    """Show a model's method, classes and weights. The JSON form holds every setting too."""
    from jaxcil.model.retired import is_retired
    from jaxcil.store.model import read_manifest

    manifest = read_manifest(path)
    retired = sum(count for name, count in manifest.classes.items() if is_retired(name))
    manifest.classes = {name: count for name, count in manifest.classes.items() if not is_retired(name)}
    if as_json:
        print(json.dumps(manifest.model_dump() | {"retired_images": retired}))
        return
    classes = [
        [f"{name} ({manifest.names[name]})" if name in manifest.names else name, str(count)]
        for name, count in sorted(manifest.classes.items())
    ]
    terminal.out.print(terminal.table(["Class", "Images"], classes, names=1))
    facts = [
        f"{len(manifest.classes)} classes, {sum(manifest.classes.values())} images",
        *([f"Images of retired classes: {retired}"] if retired else []),
        f"Method: {manifest.method} (format {manifest.format})",
        *(f"Weights: {name} (SHA-256 {identity[:12]})" for name, identity in manifest.checkpoints.items()),
        *(f"{key.replace('_', ' ').capitalize()}: {value:.3g}" for key, value in manifest.summary.items()),
    ]
    print(*map(terminal.one_line, facts), sep="\n")
