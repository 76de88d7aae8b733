"""The training step, as pure functions of a state and a batch.

An engine runs `gradients` on each replica, sums the results over the replicas, and gives the sum to `update`.
Only the sum crosses devices, so each of the two can be compiled by XLA.
"""

import keras
import numpy as np
from keras import ops

from keras_resnets._backend import tracing
from keras_resnets._backend.tensors import Tensor
from keras_resnets.recipes import Phase, Recipe
from keras_resnets.tasks import Task
from keras_resnets.training.augmentations import augment, shrink
from keras_resnets.training.flat import FlatNet, Vectors
from keras_resnets.training.optimizers import OPTIMIZERS, Update

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]

# Small gradients vanish in float16, so the loss is scaled up: by half as much after an overflow, and by
# twice as much after this many steps without one.
_FIRST_LOSS_SCALE, _LOSS_SCALE_PATIENCE = 2.0**15, 2000
_USUAL_KERNEL = 0.02  # as in torchvision's ResNets


def logit_offsets(labels: np.ndarray, classes: int, adjustment: float) -> np.ndarray:
    """See `Recipe.logit_adjustment`. The first class's is 0."""
    counts = np.bincount(labels, minlength=classes).clip(1) if labels.ndim == 1 else np.ones(classes)
    return (adjustment * np.log(counts / counts[0])).astype(np.float32)


class Step:
    def __init__(
        self, flat: FlatNet, recipe: Recipe, task: Task, replicas: int, scales_loss: bool, labels: np.ndarray
    ) -> None:
        """`labels` are those of all training images."""
        self.flat, self.recipe, self.task, self.scale = flat, recipe, task, flat.scale
        self.replicas, self.scales_loss = replicas, scales_loss
        self.optimizer = OPTIMIZERS[recipe.optimizer]
        self._stages_to_go = flat.stages_to_go()
        offsets = logit_offsets(labels, task.classes_of(flat.net.classes), recipe.logit_adjustment)
        self._offsets = offsets[-flat.net.classes :]  # one output is the second class against the first

    def first_state(self) -> Arrays:
        """All that a checkpoint holds of a run that has not begun."""
        weights = self.flat.pack("weights")
        return {
            "weights": weights,
            "averages": self.flat.pack("averages"),
            **{slot: np.zeros_like(weights) for slot in self.optimizer.slots},
            "step": np.zeros((), np.int64),
            "totals": np.zeros(3, np.float32),  # the epoch's loss, correct answers and images so far
            "loss_scale": np.array([_FIRST_LOSS_SCALE, 0], np.float32),  # and the steps since it changed
        }

    def constants(self) -> Arrays:
        """The part of the state that follows from the recipe."""
        recipe = self.recipe
        decay = self.flat.pack("weights", lambda v: recipe.weight_decay * (recipe.decay_all or v.name == "kernel"))
        constants = {"decay": decay, "stop": np.zeros((), np.float32)}
        if recipe.relative_rates or (recipe.backbone_rate, recipe.stage_decay) != (1, 1):
            constants["rates"] = self.flat.pack("weights", self._rate)
        if recipe.head_only:
            constants["in_backbone"] = self.flat.pack("weights", lambda v: id(v) in self._stages_to_go)
        return constants

    def _rate(self, variable: keras.Variable) -> float:
        """As a multiple of the head's. A kernel's size is its root mean square, and one of zeros counts as usual."""
        if id(variable) not in self._stages_to_go:
            return 1.0
        rate = self.recipe.backbone_rate * self.recipe.stage_decay ** self._stages_to_go[id(variable)]
        if self.recipe.relative_rates and variable.ndim == 4:
            return rate * (float(np.sqrt(np.mean(variable.numpy() ** 2))) / _USUAL_KERNEL or 1.0)
        return rate

    def gradients(self, state: Tensors, batch: Tensors, phase: Phase) -> Tensors:
        """One replica's share of the gradient, of the change in batch norm's averages, and of the totals."""
        recipe = self.recipe
        images = augment(ops.cast(batch["images"], "float32"), recipe, batch, batch["fill"], on_device=True)
        if phase.size != 1:
            images = shrink(images, phase.size)
        scale = state["loss_scale"][0] if self.scales_loss else 1.0

        def objective(weights: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            values = Vectors(weights, state["averages"], self.flat.seeds(batch["seed"]))
            (logits, _), averages, penalties = self.flat(values, images, training=True, head_only=phase.head_only)
            adjusted = logits + self._offsets if self._offsets.any() else logits
            loss = 0.0
            for whose in ("", "partner_") if recipe.mixup or recipe.cutmix else ("",):
                losses = self.task.loss(adjusted, batch[f"{whose}labels"], recipe.label_smoothing)
                loss += ops.sum(losses * batch[f"{whose}shares"])
            for penalty in (*penalties, *self.flat.penalties(weights)):
                loss += ops.cast(ops.sum(penalty), "float32") / self.replicas
            return scale * loss, (averages, self._totals(ops.stop_gradient(logits), batch["labels"]))

        gradient, (averages, totals) = tracing.gradient(objective, state["weights"])
        return {
            "gradient": gradient / scale if self.scales_loss else gradient,
            "drift": (averages - state["averages"]) / self.replicas,
            "totals": totals,
        }

    def update(self, state: Tensors, summed: Tensors, rate: Tensor, thaw: Tensor) -> Tensors:
        """The entries of the state that change."""
        weights, count = state["weights"], ops.cast(state["step"] + 1, "float32")
        shapes = [tuple(variable.shape) for variable in self.flat.variables.weights]
        update = Update(summed["gradient"], state["decay"] * weights, rate, self.recipe.momentum, count, shapes)
        change, slots = self.optimizer.rule(update, state)
        if "rates" in state:
            change *= state["rates"]
        if "in_backbone" in state:
            change *= 1 - (1 - thaw) * state["in_backbone"]
        new = {"weights": self.flat.constrained(weights + change), **slots}
        if self.scales_loss:
            finite = ops.isfinite(ops.sum(summed["gradient"]))
            new = {name: ops.where(finite, value, state[name]) for name, value in new.items()}
            new["loss_scale"] = _next_loss_scale(state["loss_scale"], finite)
        return new | {
            "averages": state["averages"] + summed["drift"],
            "step": state["step"] + 1,
            "totals": state["totals"] + summed["totals"],
            "stop": summed["stop"],
        }

    def logits(self, state: Tensors, batch: Tensors) -> Tensor:
        """In inference mode, and in float32, as the saved model will compute them.

        The features follow them. A last column says whether the image counts, which only the worker that read it knows.
        """
        values = Vectors(state["weights"], state["averages"], self.flat.seeds(0))
        with self.flat.net.in_float32():
            (logits, features), _, _ = self.flat(values, ops.cast(batch["images"], "float32"), training=False)
        kept = [features] if features is not None and self.flat.net.has_few_features else []
        return ops.concatenate([logits, *kept, batch["counts"][:, None]], axis=1)

    def _totals(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss without smoothing, the correct answers if each image has one label, and the images."""
        is_soft = len(labels.shape) == 2 and self.task.metric.name == "accuracy"
        truth = ops.cast(ops.argmax(labels, axis=1), "int32") if is_soft else labels
        best = logits[:, 0] > 0 if logits.shape[1] == 1 else ops.argmax(logits, axis=1)
        correct = ops.cast(ops.cast(best, "int32") == truth, "float32") if len(truth.shape) == 1 else 0.0
        return ops.stack([ops.sum(self.task.loss(logits, labels, 0.0)), ops.sum(correct), float(labels.shape[0])])


def _next_loss_scale(current: Tensor, finite: Tensor) -> Tensor:
    scale, steps = current[0], current[1] + 1
    grows = steps >= _LOSS_SCALE_PATIENCE
    scale = ops.where(finite, ops.where(grows, scale * 2, scale), ops.maximum(scale / 2, 1.0))
    return ops.stack([scale, ops.where(finite & ~grows, steps, 0.0)])
