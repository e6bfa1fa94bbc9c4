"""What classifying an image costs."""

from flax import serialization, traverse_util

from jaxcil.classifier import Classifier
from jaxcil.encoders.checkpoint import parameter_count
from jaxcil.experiments.results import Cost
from jaxcil.methods import Context
from jaxcil.store.model import LEARNING_ONLY

_NOT_READ = LEARNING_ONLY | {"moments", "prototypes", "centres"}


def measure(model: Classifier, context: Context) -> Cost:
    """The image towers and the head. Small additions such as adapters count as parameters, but not as work."""
    passes = model.method.passes(model.state, context)
    towers = {encoder.checkpoint.name: encoder.tower for encoder in passes}
    arrays = traverse_util.flatten_dict(serialization.to_state_dict(model.state))
    sizes = {path: array.size for path, array in arrays.items() if array is not None}
    added = sum(size for path, size in sizes.items() if path[0] == "additions" and path[1:2] != ("weights",))
    head = sum(size for path, size in sizes.items() if path[0] != "additions" and _NOT_READ.isdisjoint(path))
    return Cost(
        parameters=sum(map(parameter_count, towers.values())) + added + head,
        multiply_adds=sum(encoder.tower.multiply_adds for encoder in passes) + head,
        model_bytes=sum(array.nbytes for array in arrays.values() if array is not None),
    )
