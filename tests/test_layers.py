import ast

from tests.support import ROOT

LAYERS = [
    "cli",
    "experiments",
    "bench",
    "model",
    "methods",
    "training",
    "heads",
    "encoders",
    "data",
    "store",
]


def test_imports_point_down_the_layers_only():
    upward = []
    for path in (ROOT / "jaxcil").rglob("*.py"):
        layer = path.relative_to(ROOT / "jaxcil").parts[0].removesuffix(".py")
        if layer in ("__init__", "__main__"):
            continue
        above = LAYERS[: LAYERS.index(layer)] if layer in LAYERS else LAYERS
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcil"):
                targets = {f"{node.module}.{alias.name}".split(".")[1] for alias in node.names}
                upward += [(path.name, target) for target in targets if target in above]
    assert upward == []
