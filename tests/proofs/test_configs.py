import pytest

from jaxcil.experiments import sweeps
from tests.support import ROOT


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("configs/*/*.yaml")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_a_configuration_builds_whole_and_for_each_label(file):
    whole = sweeps.build(file, {})
    for label in {label for point in whole for label in point.split("/") if label}:
        part = sweeps.build(file, {}, only=[label])
        assert part and all(point.create_method() == whole[name].create_method() for name, point in part.items())
