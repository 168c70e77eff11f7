"""What a converted file takes and gives."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from trainer.converting.flat_graph import FlatGraph, Lowering
from trainer.converting.runtimes import MARK
from transforms.artifacts.exports import Export, load_export
from transforms.heads.thresholds import applies
from transforms.lazy import Tensor


class Signature:
    """That of the export. No runtime can join texts, so a multilabel head says of each class whether it applies."""

    def __init__(self, export: Export) -> None:
        self.export, self._loaded = export, load_export(export)
        self._serve = self._loaded.root.signatures["serving_default"]
        self._multilabel = [head for head in export.heads if head.has_classes and not head.has_one_class_a_row]
        self._kept = [
            name for name in export.manifest["outputs"] if name not in [head.name for head in self._multilabel]
        ]
        self.graph = FlatGraph(self._serve, self._kept)
        self.state, self.next_state = (
            free_name(name, [*self.graph.specs, *self._kept]) for name in ("state", "next_state")
        )

    @property
    def may_run_by_step(self) -> bool:
        takes_any = all(spec.shape[1:2].as_list() == [None] for spec in self.graph.specs.values())
        return bool(self.export.job.window and takes_any and self.graph.state_size)

    def saved_answers(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        found = self._serve(**{name: tf.constant(fields[name], spec.dtype) for name, spec in self.graph.specs.items()})
        return {
            name: each.numpy()
            for name, each in self._with_decisions({name: found[name] for name in self._kept}).items()
        }

    def function(self, specs: Mapping[str, tf.TensorSpec], lowerings: Mapping[str, Lowering], floats: tf.DType) -> Any:
        """Where the specs have the state, it starts from that, and gives the next."""

        def answer(given: dict[str, Tensor]) -> dict[str, Tensor]:
            with tf.name_scope(MARK):
                fields = {name: given[name] for name in self.graph.specs}
                found, state = self.graph.traced(fields, lowerings, floats, given.get(self.state))
                return self._with_decisions(found) | ({} if state is None else {self.next_state: state})

        return tf.function(answer, [dict(specs)], autograph=False).get_concrete_function()

    def _with_decisions(self, found: dict[str, Tensor]) -> dict[str, Tensor]:
        return found | {
            head.name: applies(found[f"{head.name}_probabilities"], self.export.stats(head))
            for head in self._multilabel
        }


def free_name(name: str, taken: Collection[str]) -> str:
    return next(each for each in (name + "_" * count for count in itertools.count()) if each not in taken)
