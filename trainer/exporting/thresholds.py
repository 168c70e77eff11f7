"""Chooses each head's threshold on the validation split, once training is over."""

from collections.abc import Mapping

from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import Predict, model_inputs
from transforms.artifacts.prepared import Prepared
from transforms.heads.base import Head
from transforms.heads.scores import YesOrNo
from transforms.heads.thresholds import ThresholdSearch

_BATCH_ROWS = 4096


def with_chosen_thresholds(predict: Predict, prepared: Prepared, heads: Mapping[str, Head]) -> Prepared:
    thresholds = {name: head.stated_threshold for name, head in heads.items()}
    searches = {name: ThresholdSearch() for name, head in heads.items() if head.has_goal}
    for stored in large_batches(prepared, "validation", _BATCH_ROWS) if searches else ():
        predictions = predict(model_inputs(prepared, stored))
        for name, search in searches.items():
            head = heads[name]
            found = head.outcomes(head.beside(stored, predictions[name]).labelled(), prepared.stats(head))
            assert isinstance(found, YesOrNo)
            search.add(found)
    for name, search in searches.items():
        thresholds[name] = search.meeting(thresholds[name], f"{heads[name].job_key}.threshold")
    return prepared.with_thresholds(thresholds)
