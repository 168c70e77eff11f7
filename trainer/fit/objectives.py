"""Losses, metrics and the optimizer, each tied to its head by name."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from fullpass_common.errors import JobError, quoted
from trainer.models.balance import loss_weights
from transforms.artifacts.prepared import Prepared
from transforms.heads.base import Head
from transforms.heads.thresholds import threshold_in
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.statistics.stats import Stats
from transforms.user_code.functions import UserCode

DEFAULT_LEARNING_RATE = 2e-3


class HeadLoss(keras.losses.Loss):
    """The mean over labelled rows. Keras's default would divide by all rows, masked ones included."""

    def __init__(self, head: Head, stats: Stats, smoothing: float = 0.0) -> None:
        """`smoothing` is the share of a row's one class that is spread over all, where the job names no loss."""
        super().__init__(name="loss", reduction="mean_with_sample_weight")
        self._head, self._stats = head, stats
        self._smoothing = smoothing if head.activation == "softmax" and not (head.loss or head.each) else 0.0
        self._own = _instance(head.loss.load()) if isinstance(head.loss, UserCode) else None

    def __call__(self, label: Tensor, prediction: Tensor, sample_weight: Tensor = None) -> Tensor:
        if self._own is not None and sample_weight is not None:
            label, prediction = (tf.cast(values, tf.float32) for values in (label, prediction))
            if _is_for_the_batch(self._unreduced(label, prediction), prediction):
                label, prediction, sample_weight = _counted(sample_weight, label, prediction, sample_weight)
        return super().__call__(label, prediction, sample_weight)

    def call(self, label: Tensor, prediction: Tensor) -> Tensor:
        losses = self._unreduced(label, prediction)
        if _is_for_the_batch(losses, prediction) and not (self._head.class_weight or self._head.row_weight):
            return tf.fill(tf.shape(prediction)[:1], losses)
        return per_row(losses, prediction, f"{self._head.job_key}.loss")

    def _unreduced(self, label: Tensor, prediction: Tensor) -> Tensor:
        head = self._head
        if self._smoothing:
            chances = head.as_prediction(label, self._stats)
            return keras.losses.categorical_crossentropy(chances, prediction, label_smoothing=self._smoothing)
        if self._own is None:
            name = str(head.loss or head.losses[0])
            label, units = _unpacked(head, label, self._stats)
            return head.built_in_loss(keras.losses.get(name), label, prediction, self._stats, *units)
        # A `Loss` object, called as a function, would average over the batch before rows are masked.
        return getattr(self._own, "call", self._own)(head.as_given(label), prediction)


def with_error_units(label: Tensor, units: Tensor) -> Tensor:
    """Keras hands a loss nothing but labels and one weight a row, so the units of a horizon's errors go beside them."""
    return tf.concat([label, tf.broadcast_to(units[:, None], tf.shape(label))], axis=-1)


def _unpacked(head: Head, label: Tensor, stats: Stats) -> tuple[Tensor, list[Tensor]]:
    if getattr(head, "divides_errors", False) and label.shape[-1] > stats["size"]:
        return label[..., : stats["size"]], [label[..., stats["size"] :]]
    return label, []


def _is_for_the_batch(values: Tensor, prediction: Tensor) -> bool:
    """Such a function can be given the labelled rows alone. The steps of a window cannot be taken apart so."""
    return values.shape.rank == 0 and prediction.shape.rank == 2


def _counted(weights: Tensor, *tensors: Tensor) -> list[Tensor]:
    return [tf.boolean_mask(tensor, weights > 0) for tensor in tensors]


def per_row(values: Tensor, prediction: Tensor, key: str) -> Tensor:
    """One value for each row, from one for each row or element."""
    if values.shape.rank == prediction.shape.rank:
        return tf.reduce_mean(values, axis=-1)
    if values.shape.rank != prediction.shape.rank - 1:
        cure = "Return one for each row, by reducing over the last axis alone"
        raise JobError(f"{key} gave values of shape {values.shape}, so rows cannot be weighted or masked. {cure}.")
    return values


class ExtraMetric(keras.metrics.Metric):
    """A metric that the job adds, over labelled rows and in the data's own units."""

    def __init__(self, given: str | UserCode, head: Head, stats: Stats, suffix: str = "") -> None:
        metric = _instance(given.load()) if isinstance(given, UserCode) else _keras_metric(given, head, stats)
        super().__init__(name=_name_of(given) + suffix)
        self._head, self._stats, self._is_own = head, stats, isinstance(given, UserCode)
        is_stateful = isinstance(metric, keras.metrics.Metric)
        self._function = None if is_stateful else metric
        self._total = type(metric).from_config(metric.get_config()) if is_stateful else keras.metrics.Mean()

    def update_state(self, label: Tensor, prediction: Tensor, sample_weight: Tensor) -> None:
        """Keras gives the weights of the loss, of which those of the classes are no part of a metric."""
        head, counts = self._head, tf.cast(sample_weight > 0, tf.float32)
        label = _unpacked(head, label, self._stats)[0]
        if head.row_weight:
            of_classes = head.class_weights(head.as_given(label), self._stats) if head.class_weight else 1.0
            counts = tf.math.divide_no_nan(sample_weight, of_classes)
        self.add(label, prediction, counts)

    def add(self, label: Tensor, prediction: Tensor, counts: Tensor) -> None:
        head, label = self._head, self._head.as_given(label)
        if self._is_own:
            label, prediction = head.for_metrics(label, prediction, self._stats)
        else:
            label, prediction, counts = head.for_keras_metric(self.name, label, prediction, counts, self._stats)
        if self._function is None:
            self._total.update_state(label, prediction, sample_weight=counts)
        elif _is_for_the_batch(values := self._function(label, prediction), prediction) and not head.row_weight:
            label, prediction = _counted(counts, label, prediction)
            self._total.update_state(tf.fill(tf.shape(prediction)[:1], self._function(label, prediction)))
        else:
            self._total.update_state(per_row(values, prediction, f"{head.job_key}.metrics ({self.name})"), counts)

    def result(self) -> Tensor:
        """Of a metric with a value for each class, such as `F1Score`, their mean."""
        return tf.reduce_mean(self._total.result())

    def reset_state(self) -> None:
        self._total.reset_state()


def extra_metrics(head: Head, stats: Stats) -> list[ExtraMetric]:
    """Those of the head's `metrics` that are not reported anyway. A second one of a name is `NAME_2`."""
    metrics, uses = [], collections.Counter[str]()
    for given in head.metrics:
        if given not in head.metric_names(stats):
            uses[name := _name_of(given)] += 1
            metrics.append(ExtraMetric(given, head, stats, f"_{uses[name]}" * (uses[name] > 1)))
    return metrics


def _name_of(metric: str | UserCode) -> str:
    return metric.name if isinstance(metric, UserCode) else metric


def compile_model(
    model: keras.Model,
    prepared: Prepared,
    job: Job,
    keys: dict[str, str],
    optimizer: keras.optimizers.Optimizer | None = None,
    smoothing: float = 0.0,
    **options: Any,
) -> None:
    """`keys` gives each head's key in the model's outputs. Every dict is made from it, so none can be mismatched."""

    def by_key(make: Callable[[Head, Stats], Any]) -> dict[str, Any]:
        return {keys[name]: make(head, prepared.stats(head)) for name, head in job.heads.items()}

    metrics = {key: listed for key, listed in by_key(extra_metrics).items() if listed}
    model.compile(
        optimizer=optimizer or make_optimizer(job),
        loss=by_key(functools.partial(HeadLoss, smoothing=smoothing)),
        loss_weights={keys[name]: weight for name, weight in loss_weights(prepared, job).items()},
        weighted_metrics=metrics or None,
        jit_compile=False,
        **options,
    )


def make_optimizer(job: Job, usual_rate: float | None = None) -> keras.optimizers.Optimizer:
    given, rate = job.train.optimizer, job.train.learning_rate
    if given is None:
        return keras.optimizers.AdamW(rate or usual_rate or DEFAULT_LEARNING_RATE, weight_decay=0.01)
    described: dict[str, Any] = {"class_name": given} if isinstance(given, str) else given
    config = (described.get("config") or {}) | ({"learning_rate": rate} if rate else {})
    try:
        return keras.optimizers.get({"class_name": described["class_name"], "config": config})
    except (TypeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise JobError(f"train.optimizer: Keras does not take this: {cause}") from None


def _instance(given: Any) -> Any:
    return given() if isinstance(given, type) else given


def _keras_metric(name: str, head: Head, stats: Stats) -> Any:
    try:
        metric = _instance(keras.metrics.get(name))
    except (TypeError, ValueError):
        cure = "Give a name from keras.metrics, such as Precision, or your own as file.py:name"
        raise JobError(f"{head.job_key}.metrics: Keras has no metric {quoted(name)}. {cure}.") from None
    # As they come, these two would compare probabilities for equality, and name one class for each row.
    if isinstance(metric, keras.metrics.Accuracy):
        if head.activation is None:
            raise JobError(f"{head.job_key}.metrics: a regression has no accuracy. Remove it, or use `bins`.")
        metric = keras.metrics.BinaryAccuracy() if head.activation == "sigmoid" else keras.metrics.CategoricalAccuracy()
    takes_one = isinstance(metric, keras.metrics.Metric) and not isinstance(metric, keras.metrics.AUC)
    for key in metric.get_config().keys() & {"threshold", "thresholds"} if takes_one else ():
        return (
            type(metric)(**{key: max(threshold_in(stats), keras.config.epsilon())})
            if head.activation == "sigmoid"
            else metric
        )
    return metric
