"""PriViLege's settings and its two phases.

On a large first task, tune the first blocks and a few prompts, then classify by class means. Each later
task adds its means and takes a few small steps on the two prompt tokens and the classifier.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import numpy as np
import pydantic
from jaxtyping import Float
from pydantic import Field

from jaxcil import devices
from jaxcil.data import Example
from jaxcil.devices import Need, Tree
from jaxcil.encoders import footprint, prompts
from jaxcil.encoders.additions import uniform
from jaxcil.encoders.checkpoint import shapes
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.text import TextEncoder
from jaxcil.encoders.views import Augmentation
from jaxcil.errors import UsageError
from jaxcil.heads import means, pad_classes
from jaxcil.methods.base import CheckpointName, Method, OneEncoder, Workload
from jaxcil.methods.context import Context
from jaxcil.methods.predictor import Predictor, cosine_scores, linear_scores
from jaxcil.methods.privilege import network as pkt
from jaxcil.methods.privilege.objective import Fixed, PktObjective
from jaxcil.settings import OneOrMore, idle_if
from jaxcil.training import budget, loop
from jaxcil.training.step import Optimizer
from jaxcil.trees import Learning

Table = Float[np.ndarray, "classes dim"]

_BERT = "google-bert/bert-base-cased"


class PrivilegeState(NamedTuple):
    additions: dict[str, Tree]  # As `network` lists them.
    classifier: Table  # Phi
    prototypes: Learning[Table]  # Psi, which serves the auxiliary losses alone.
    texts: Learning[Table]  # w


class Privilege(OneEncoder, Method[PrivilegeState]):
    name: ClassVar[str] = "privilege"
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "authors": {
            "block_rate_share": 1.0,
            "alpha": 0.1,
            "beta": 0.1,
            "gamma": 0.2,
            "name_form": "verbatim",
            "resize": "crop",
            "interpolation": "bilinear",
            "pixel_scale": "imagenet",
        },
        "paper": {
            "block_rate_share": 1.0,
            "base_classifier": "prototypes",
            "zero_true_logit": False,
            "divergence": "paper",
        },
    }

    text_encoder: CheckpointName | None = None
    """The source of the distillation targets. By default the encoder's own text tower, or else BERT."""
    templates: OneOrMore[prompts.Template] = ("a photo of {}",)
    """Sentences with `{}` for the class name. Their features are averaged."""
    name_form: Literal["readable", "verbatim", "shuffled"] = "readable"
    """`verbatim` keeps underscores and numbering. `shuffled` is a control: each task's names change places."""

    tuned_blocks: int = Field(2, ge=0)
    """How many of the first blocks the first task trains."""
    prompt_blocks: int = Field(2, ge=0)
    """How many of the first blocks get a B-Prompt and modulation."""
    b_prompt: bool = True
    """Without it, the modulation alone is the extra key and value."""
    vl_prompt: bool = True
    """The vision and language tokens. Without them, `alpha` and `beta` must be 0."""
    modulation: pkt.Modulation = "both"
    """`specific` or `generic` modulates both the key and the value with that one."""
    finetune: bool = False
    """Train every weight of the encoder in every task, whatever `tuned_blocks` says."""

    alpha: float = Field(0.5, ge=0)
    """Weight of the entropy-based divergence loss, which only the first task uses."""
    beta: float = Field(0.5, ge=0)
    """Weight of semantic knowledge distillation."""
    gamma: float = Field(0.1, ge=0)
    """Weight of the language token's cross-entropy within distillation."""
    zero_true_logit: bool = True
    """Set the true class's logit to 0 before the divergence."""
    divergence: Literal["authors", "paper"] = "authors"
    """`authors`: KL(class token, vision token), and a ratio of batch means. `paper`: the reverse, per image."""
    base_classifier: Literal["linear", "prototypes"] = "linear"
    """What the first task's cross-entropy goes through: a fresh trained layer, or the fixed prototypes."""
    prototypes: Literal["plain", "prompted"] = "plain"
    """Whether the classifier's class means come from the encoder without its prompts or with them."""
    logits: Literal["dot", "cosine"] = "dot"
    """How features meet the classifier. Cosines are multiplied by 16."""

    epochs: int = Field(5, ge=0, le=100_000)
    """Passes over the first task."""
    batch_size: int = Field(128, ge=1, le=65_536)
    """Images per step of the first task, over all devices."""
    augmentation: Literal["crop", "shift"] = "crop"
    """For the first task: a random resized crop, or a shift of up to 4 pixels."""
    flip: bool = True
    """Mirror half of those views. Turn it off where a mirror changes the class, as for arrows."""
    incremental_epochs: int = Field(3, ge=0, le=100_000)
    """Passes over each later task, without augmentation."""
    incremental_batch_size: int = Field(128, ge=1, le=65_536)
    """Images per step of the later tasks. Each of the paper's fits in one."""
    learning_rate: float = Field(2e-4, gt=0)
    """Adam's rate in each task's first epoch, which then falls along a cosine."""
    block_rate_share: float = Field(0.1, gt=0)
    """The tuned blocks' share of that rate. At the paper's 1, a few steps can ruin the pretrained features."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled, as in AdamW."""

    @pydantic.model_validator(mode="after")
    def _losses_have_their_tokens(self) -> Self:
        if not self.vl_prompt and (self.alpha or self.beta):
            raise ValueError("Both extra losses need the VL-Prompt. With vl_prompt=false, set alpha=0 and beta=0.")
        return self

    def learn(self, state: PrivilegeState | None, examples: Sequence[Example], context: Context) -> PrivilegeState:
        return self._increment(state, examples, context) if state else self._base(examples, context)

    def predictor(self, state: PrivilegeState, context: Context) -> Predictor:
        encoders, table = [self._prompted(context, state.additions)], pad_classes(state.classifier, context.capacity)
        if self.logits == "cosine":
            return Predictor(encoders, table, _scaled_cosines, len(context.classes))
        return Predictor(encoders, {"weight": table}, linear_scores, len(context.classes))

    def keep_classes(self, state: PrivilegeState, kept: np.ndarray) -> PrivilegeState:
        return PrivilegeState(state.additions, *(table if table is None else table[kept] for table in state[1:]))

    def rename(self, state: PrivilegeState, context: Context) -> PrivilegeState:
        return state._replace(texts=self._texts(state.texts[:0], context))

    def restore(self, saved: Mapping[str, Any]) -> PrivilegeState:
        return PrivilegeState(**saved)

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        encoder = self.pretrained(context)
        if max(self.tuned_blocks, self.prompt_blocks) > (depth := encoder.tower.shape.depth):
            raise UsageError(f"tuned_blocks and prompt_blocks cannot exceed the encoder's {depth} blocks.")
        tuned = sum(leaf.size for leaf in jax.tree.leaves(self._tuned_part(shapes(encoder.tower))))
        towers = [encoder, self._text_encoder(context)] if self.beta else [encoder]
        encoding = footprint.memory(towers, encoder.tower.dim * workload.images)  # type: ignore[arg-type]
        return encoding + budget.memory(encoder.tower, self.batch_size, tuned, coupled=self.alpha > 0)

    def idle(self) -> dict[str, str]:
        return {
            **super().idle(),
            **idle_if(not self.alpha, "with alpha=0", "zero_true_logit", "divergence"),
            **idle_if(not self.beta, "with beta=0", "gamma", "text_encoder", "templates", "name_form"),
            **idle_if(not self.prompt_blocks, "with prompt_blocks=0", "b_prompt", "modulation"),
            **idle_if(self.finetune, "with finetune=true", "tuned_blocks"),
            **idle_if(not (self.finetune or self.tuned_blocks), "with tuned_blocks=0", "block_rate_share"),
            **idle_if(
                not self.epochs, "with epochs=0", "batch_size", "zero_true_logit", "divergence", "base_classifier"
            ),
            **idle_if(not (self.epochs or self.finetune), "with epochs=0", "block_rate_share"),
            **idle_if(not self.incremental_epochs, "with incremental_epochs=0", "incremental_batch_size"),
        }

    def _base(self, examples: Sequence[Example], context: Context) -> PrivilegeState:
        encoder, rng = self.pretrained(context), np.random.default_rng(context.seed)
        augmentation = Augmentation(self.augmentation, min_area=0.08, flip=self.flip)
        additions = pkt.init_prompts(
            encoder.tower,
            rng,
            blocks=self.prompt_blocks,
            vl_prompt=self.vl_prompt,
            b_prompt=self.b_prompt,
            modulation=self.modulation,
        )
        if tuned := self._tuned_part(encoder.checkpoint.convert(encoder.tower)):  # In float32, whatever `dtype` is.
            additions["weights"] = tuned
        labels, head = context.labels(examples), uniform(rng, (len(context.classes), encoder.tower.dim))
        prototypes = np.zeros_like(head)
        if self.alpha or (self.beta and self.gamma) or self.base_classifier == "prototypes":
            augmented = dataclasses.replace(encoder, draw=(augmentation, context.seed))
            prototypes = means.update(None, context.counts, context.features(augmented, examples), labels)
        state = PrivilegeState(additions, head, prototypes, self._texts(head[:0], context))

        view = functools.partial(encoder.network.view.random_cut, augmentation)
        state = self._train(state, loop.TrainingSet(examples, labels, view), context, first=True)
        features = self._class_features(state.additions, examples, context)
        return state._replace(classifier=means.update(None, context.counts, features, labels))

    def _increment(self, state: PrivilegeState, examples: Sequence[Example], context: Context) -> PrivilegeState:
        features, labels = self._class_features(state.additions, examples, context), context.labels(examples)
        grown = PrivilegeState(
            state.additions,
            means.update(state.classifier, context.counts, features, labels),
            means.update(state.prototypes, context.counts, features, labels),
            self._texts(state.texts, context),
        )
        view = self.pretrained(context).network.view
        return self._train(grown, loop.TrainingSet(examples, labels, lambda image, _: view.fixed_cut(image)), context)

    def _train(
        self, state: PrivilegeState, data: loop.TrainingSet, context: Context, first: bool = False
    ) -> PrivilegeState:
        epochs = self.epochs if first else self.incremental_epochs
        batch = self.batch_size if first else self.incremental_batch_size
        encoder, classes = self._prompted(context, state.additions), len(context.classes)
        assert isinstance(encoder.network, pkt.PktNetwork)
        moving = state.additions.keys() if first or self.finetune else {"tokens"}
        trained: Tree = {"additions": {name: part for name, part in state.additions.items() if name in moving}}
        if not (first and self.base_classifier == "prototypes"):
            trained["classifier"] = pad_classes(state.classifier, context.capacity)
        if not (epochs and jax.tree.leaves(trained)):
            return state
        resting = {name: part for name, part in state.additions.items() if name not in moving}
        tables: Any = (pad_classes(rows, context.capacity) for rows in (*state[2:], context.counts > 0))
        frozen = Fixed(encoder.weights, resting, *tables)
        objective = PktObjective(
            encoder.network,
            self.alpha if first else 0.0,
            self.beta,
            self.gamma,
            self.logits == "cosine",
            self.zero_true_logit,
            self.divergence,
        )
        optimizer = Optimizer("adamw", self.weight_decay, self.block_rate_share)
        rates = loop.cosine_rates(epochs, self.learning_rate)
        plan = loop.Plan(
            optimizer, rates, batch, budget.microbatch(encoder.tower, batch, objective.coupled), context.seed
        )
        trained = loop.train(objective, trained, frozen, data, plan, context)
        classifier = trained.get("classifier", state.classifier)[:classes]
        return state._replace(additions=resting | trained["additions"], classifier=classifier)

    def _prompted(self, context: Context, additions: Tree) -> ImageEncoder:
        """Gives f, the feature that is classified."""
        encoder = self.pretrained(context)
        network = pkt.PktNetwork(encoder.tower, encoder.network.view, self.prompt_blocks)
        return dataclasses.replace(encoder, network=network, additions=additions)

    def _class_features(self, additions: Tree, examples: Sequence[Example], context: Context) -> np.ndarray:
        """The features whose means stand for the classes: by default g, from the tuned blocks without prompts."""
        if self.prototypes == "prompted":
            return context.features(self._prompted(context, additions), examples)
        tuned = {"weights": additions["weights"]} if "weights" in additions else None
        return context.features(dataclasses.replace(self.pretrained(context), additions=tuned), examples)

    def _tuned_part(self, weights: Tree) -> Tree:
        return weights if self.finetune else {f"block_{at}": weights[f"block_{at}"] for at in range(self.tuned_blocks)}

    def _text_encoder(self, context: Context) -> TextEncoder:
        own = self.encoders[0] if context.checkpoints[self.encoders[0]].text else _BERT
        return TextEncoder(context.checkpoints[self.text_encoder or own], self.dtype)

    def _texts(self, known: Float[np.ndarray, "known dim"], context: Context) -> Table:
        """The table of distillation targets, with a row added for each new class."""
        names, dim = list(context.names[len(known) :]), known.shape[1]
        if not (names and self.beta):
            return devices.pad_rows(known, len(context.classes))
        if self.name_form == "shuffled":  # A random cycle, so that no class keeps its name.
            order = np.random.default_rng(context.seed).permutation(len(names))
            names = [names[at] for at in np.roll(order, 1)[np.argsort(order)]]
        sentences = prompts.prompts(names, self.templates, str if self.name_form == "verbatim" else prompts.readable)
        features = context.text_features(self._text_encoder(context), sentences)
        rows = features.reshape(len(names), len(self.templates), -1).mean(axis=1)
        # The loss pairs coordinates one to one, so a ViT of another width takes evenly spaced ones.
        return np.concatenate([known, rows[:, np.arange(dim) * rows.shape[1] // dim]])


def _scaled_cosines(table: jax.Array, features: Sequence[jax.Array]) -> jax.Array:
    return means.COSINE_SCALE * cosine_scores(table, features)
