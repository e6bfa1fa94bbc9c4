"""What models do. `images` and `labels` are as `Classifier.evaluate` takes them."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxcil.data import given
from jaxcil.devices import Tree
from jaxcil.encoders.views import Pixels
from jaxcil.errors import UsageError
from jaxcil.experiments.diagnostics import geometry
from jaxcil.methods.privilege import Privilege
from jaxcil.model.classifier import Classifier, Images
from jaxcil.model.outcomes import Evaluation
from jaxcil.training import losses
from jaxcil.training import step as steps

Labels = Iterable[object] | None


class Correction(NamedTuple):
    path: str
    label: str
    before: str  # The prediction without class names,
    after: str  # and with them.


def features(model: Classifier, images: Images, labels: Labels = None) -> tuple[geometry.Features, np.ndarray]:
    """Compute what the model's head is given for each image, and the images' labels."""
    examples, context = given.labelled(images, labels, test=True), model.context()
    rows = model.method.learned_features(model.state, examples, context)
    if rows is None:
        rows = context.features(model.predictor().encoders[0], examples)
    return rows, np.array([example.label for example in examples])


def token_features(model: Classifier, images: Images) -> Float[np.ndarray, "rows tokens dim"]:
    """Compute what the class token and any inserted ones become. PriViLege's are class, vision and language."""
    encoder = model.predictor().encoders[0]
    outputs = jax.jit(encoder.network.outputs)
    pixels = (encoder.pixels(example)[None] for example in given.from_memory(images))
    return np.concatenate([outputs(encoder.weights, encoder.additions or {}, each) for each in pixels])


def cse_corrections(model: Classifier, images: Images, labels: Labels = None) -> dict[str, list[Correction]]:
    """List the predictions that class names change: those `fixed`, those `broken`, and those wrong either way."""
    if "text_weight" not in type(model.method).model_fields:
        raise UsageError(f"{model.method.name} does not rescore with class names. Use vila or analytic.")
    examples, classes = given.labelled(images, labels, test=True), list(model.classes)
    context = dataclasses.replace(model.context(), classes=classes, counts=np.array(list(model.classes.values())))
    methods = model.method.model_copy(update={"text_weight": 0.0}), model.method
    choices = (method.scores(model.state, examples, context).argmax(axis=1) for method in methods)
    changes: dict[str, list[Correction]] = {"fixed": [], "broken": [], "still wrong": []}
    for example, before, after in zip(examples, *choices, strict=True):
        if before != after:
            change = Correction(example.name, example.label, classes[before], classes[after])
            changes[{change.after: "fixed", change.before: "broken"}.get(example.label, "still wrong")].append(change)
    return changes


def per_class_gain(better: Evaluation, baseline: Evaluation) -> dict[str, float]:
    """Compare the accuracy of each class that both have, in points, the largest gain first."""
    gains = {
        name: value - baseline.per_class[name] for name, value in better.per_class.items() if name in baseline.per_class
    }
    return dict(sorted(gains.items(), key=lambda item: -item[1]))


def prompt_gradient_norms(
    model: Classifier, images: Images, labels: Labels = None, part: str = "b_prompt"
) -> list[float]:
    """Teach the model these images as one task, and return the norm of a prompt's gradient in each step."""
    norms, gradient_of = [], jax.jit(steps.loss_and_gradient, static_argnums=0)

    def watch(objective: steps.Objective, trained: Tree, frozen: Tree, batch: steps.Batch) -> None:
        if part not in trained["additions"]:
            raise UsageError(
                f"This task trains no {part!r}, only {', '.join(trained['additions'])}. Choose another `part`."
            )
        gradient = gradient_of(objective, trained, frozen, batch, jax.random.key(0))[1]["additions"][part]
        norms.append(float(optax.tree.norm(gradient)))

    model.learn_task(given.labelled(images, labels), dataclasses.replace(model.context(), watch=watch))
    return norms


def fisher_information(model: Classifier, images: Images, labels: Labels = None) -> dict[str, float]:
    """Average the squared gradient of log p(label | image) over the images and each part that PriViLege trains."""
    if not isinstance(method := model.method, Privilege):
        raise UsageError(f"Fisher information is measured for privilege, not for {method.name}.")
    examples, classes = given.labelled(images, labels, test=True), list(model.classes)
    if unknown := {example.label for example in examples} - set(classes):
        raise UsageError(f"The model has no class {min(unknown)!r}. Learn it first.")
    (encoder,) = model.predictor().encoders

    def surprise(additions: Tree, weights: Tree, classifier: Array, pixels: Array, label: Array) -> Array:
        logits = losses.class_logits(
            encoder.network(weights, additions, pixels), classifier, True, method.logits == "cosine"
        )
        return losses.cross_entropy(logits, label)[0]

    gradient_of, totals = jax.jit(jax.grad(surprise)), dict.fromkeys(model.state.additions, 0.0)
    for example in examples:
        inputs = model.state.classifier, encoder.pixels(example)[None], np.array([classes.index(example.label)])
        for part, tree in gradient_of(encoder.additions, encoder.weights, *inputs).items():
            totals[part] += float(optax.tree.norm(tree, squared=True)) / optax.tree.size(tree)
    return {part: total / len(examples) for part, total in totals.items()}


def attention_map(model: Classifier, image: Any) -> tuple[Pixels, Float[np.ndarray, "grid grid"]]:
    """Give the image as the first encoder sees it, and the class token's attention rollout over its patches."""
    encoder, (example,) = model.predictor().encoders[0], given.from_memory([image])
    if encoder.tower.pooling != "token":
        raise UsageError(f"{encoder.checkpoint.name} has no class token. Attention maps need a ViT, CLIP or DINOv2.")
    pixels, grid = encoder.pixels(example), encoder.tower.grid
    _, sown = encoder.network.apply(encoder.weights, encoder.additions or {}, pixels[None], mutable="intermediates")  # type: ignore[arg-type]
    flow = geometry.rollout([np.asarray(block[0]) for block in sown["intermediates"]["attention"]])
    return pixels, flow[-(grid**2) :].reshape(grid, grid)
