"""Where a model is trained: on one device, on several of one machine, or on a cluster."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from fullpass_common.errors import JobError
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import counted, plain
from trainer.feeding.dataset import Share
from trainer.fit.cluster import Role, cluster_role
from trainer.fit.gpus import unused_gpu


@dataclasses.dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    role: Role
    name: str
    """For people to read."""

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def deal(self, batches_of: Callable[[Share], tf.data.Dataset]) -> Any:
        """Each worker reads its own share, and gives each of its devices a batch in turn."""
        return self.strategy.distribute_datasets_from_function(
            lambda context: batches_of((context.input_pipeline_id, context.num_input_pipelines))
        )

    def adapt(self, model: keras.Model, batch: Any) -> None:
        """Mend what Keras 3's `fit` gets wrong under a strategy."""
        # It would build the model on the mean of the devices' batches, which fails where their lengths differ.
        with self.strategy.scope():
            model._symbolic_build(data_batch=batch)
        model._maybe_symbolic_build = lambda **_: None
        if self.role.workers > 1:
            # Across workers, it averages each step's logs along an axis that they do not have.
            model.train_step, model.test_step = map(_with_logs_as_vectors, (model.train_step, model.test_step))

    def all_have(self, number: int) -> bool:
        """Whether every worker has called this with the same number."""
        if self.role.workers == 1:
            return True
        numbers = self.strategy.gather(self.strategy.run(lambda: tf.constant([number], tf.int64)), axis=0)
        return set(numbers.numpy().tolist()) == {number}

    def wait_for_all(self) -> None:
        """TensorFlow takes a worker that leaves before the chief has finished for one that has failed."""
        if self.role.workers > 1:
            self.strategy.reduce("SUM", self.strategy.run(lambda: tf.ones([])), axis=None).numpy()


def find_devices() -> Devices:
    role = cluster_role()
    strategy = _cluster_strategy() if role.workers > 1 else None
    gpus = tf.config.list_logical_devices("GPU")
    devices = gpus or tf.config.list_logical_devices("CPU")
    name = counted(len(devices), devices[0].device_type)
    if gpus:
        details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
        name += f" ({details.get('device_name', 'of no known model')})"
    elif len(devices) == 1:
        name = "the CPU"
    name += f" of each of {role.workers} workers" * (role.workers > 1)
    if unused := None if gpus else unused_gpu():
        log.warning(plain(f"training on {name}, and {unused}"))
    elif name != "the CPU":
        log.warning(plain(f"training on {name}"))
    strategy = strategy or (
        tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()
    )
    return Devices(strategy, role, name)


@functools.cache
def _cluster_strategy() -> tf.distribute.Strategy:
    log.warning("waiting for the other workers of TF_CONFIG")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        cure = "Call `trainer.train` before anything else uses TensorFlow"
        raise JobError(f"TF_CONFIG: the cluster cannot be joined: {str(error).rstrip('.')}. {cure}.") from None


def _with_logs_as_vectors(step: Callable[[Any], dict[str, Any]]) -> Callable[[Any], dict[str, Any]]:
    return lambda batch: {name: tf.reshape(value, [-1]) for name, value in step(batch).items()}
