"""What classifying an image costs."""

from jaxcil import trees
from jaxcil.encoders.checkpoint import parameter_count
from jaxcil.experiments.results import Cost
from jaxcil.methods import Method
from jaxcil.methods.closed_form import ClosedForm
from jaxcil.model.classifier import Classifier

_NOT_READ = {trees.OUTLINE, "centres"}  # Centres judge the names, and no image is compared with them.


def measure(model: Classifier) -> Cost:
    """Count the image towers and the head. Small additions such as adapters count as parameters, but not as work.

    A cascade counts as if every image were in doubt.
    """
    state, (stored, learning) = model.state, trees.pack(model.state)
    if isinstance(model.method, ClosedForm):  # A head may read arrays that it does not store.
        state = state._replace(head=model.method.make_head().parameters(state.head))
    scoring, _ = trees.pack(state)
    predictor = model.predictor() if type(model.method).predictor is not Method.predictor else None
    encoders = predictor.encoders if predictor else []
    towers = {encoder.checkpoint.name: encoder.tower for encoder in encoders}
    sizes = {path: array.size for path, array in scoring.items() if path not in _NOT_READ}
    own = {path: size for path, size in sizes.items() if not path.startswith("additions/weights/")}
    head = sum(size for path, size in own.items() if not path.startswith("additions"))
    return Cost(
        parameters=sum(map(parameter_count, towers.values())) + sum(own.values()),
        multiply_adds=sum(encoder.network.passes * encoder.tower.multiply_adds for encoder in encoders) + head,
        model_bytes=sum(array.nbytes for array in (stored | learning).values()),
    )
