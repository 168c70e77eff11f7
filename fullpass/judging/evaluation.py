"""`evaluate`: scores the newest export on a prepared split or on labelled files, as a whole and by slice."""

from typing import Any

import numpy as np

from etl.predict.inputs import NewRows
from etl.staging.row_keys import SLICE
from fullpass.judging.examples import BATCH_ROWS, Examples, of_files, of_splits
from fullpass.judging.sources import refuse_split_of_files, usual_splits
from fullpass.results import Results
from fullpass.source_keys import refuse_without_files
from fullpass_common.errors import DataError, JobError, listed
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, log, progress_bar
from fullpass_common.terminal.text import plain
from trainer.feeding.inputs import model_inputs
from trainer.feeding.samples import at_last_step, in_parts
from trainer.scoring.diagnosis import examples_to_shuffle, importances
from trainer.scoring.evaluation import Scorecard, warn_of_losses
from transforms.artifacts.exports import examples_to_answer
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.prepared import Prepared, manifest_path


def evaluate(
    results: Results,
    new: NewRows | None = None,
    split: str | None = None,
    by: str | None = None,
    importance: bool = False,
) -> dict[str, Any]:
    """`new` is files, or a folder that was prepared with the same transform."""
    given = new and new.input
    is_prepared = given is None or (isinstance(given, str) and storage.exists(manifest_path(storage.absolute(given))))
    if not is_prepared:
        refuse_split_of_files(split)
    elif new:
        refuse_without_files(new.stated, new.tables)
    if not (export := results.export).manifest["model"]["heads"]:
        raise JobError(f"{storage.shown(export.folder)} has no heads, and so nothing to score. Use `fullpass predict`.")
    if new and not is_prepared:
        source = of_files(export, new, by)
    else:
        prepared = results.data_for_export(Prepared(given) if isinstance(given, str) else None)
        exposure = Exposure.of(export)
        source = of_splits(prepared, [split] if split else usual_splits(prepared, exposure), by, exposure)
    with source as examples:
        found = results.described() | _scored(results, examples, by)
        return found | (_importance(results, examples, list(found["metrics"])) if importance else {})


def _importance(results: Results, examples: Examples, heads: list[str]) -> dict[str, Any]:
    found = importances(results.model, results.export, examples.sample(examples_to_shuffle(results.export)))
    ranked = {head: dict(sorted(found[head].items(), key=lambda pair: -pair[1])) for head in heads if head in found}
    return {"importance": ranked, "importance_by": {head: results.heads[head].score.importance_by for head in ranked}}


def _scored(results: Results, examples: Examples, by: str | None) -> dict[str, Any]:
    model, export = results.model, results.export
    heads = {name: results.heads[name] for name in model.heads}

    def new_cards() -> dict[str, Scorecard]:
        return {name: Scorecard(head, export) for name, head in heads.items()}

    whole = new_cards()
    sliced: dict[int, dict[str, Scorecard]] = {}
    count, sizes = 0, np.zeros(len(examples.slices), np.int64)
    with progress_bar("Scoring", None, " rows"):
        most = examples_to_answer(export.manifest, BATCH_ROWS)
        for stored in (export.in_a_batch(part) for batch in examples.batches for part in in_parts(batch, most)):
            predictions = model(model_inputs(export, stored))
            of_steps = stored.get(SLICE)
            of_examples = at_last_step(of_steps, stored) if of_steps is not None and of_steps.ndim > 1 else of_steps
            for name, head in heads.items():
                parts = whole[name].beside(stored, predictions[name])
                whole[name].add(parts)
                if of_steps is None:
                    continue
                indices = np.asarray(of_steps if head.is_per_step else of_examples)
                for index in np.unique(indices).tolist():
                    sliced[index] = sliced.get(index) or new_cards()
                    sliced[index][name].add(parts.only(indices == index))
            sizes += 0 if of_examples is None else np.bincount(of_examples, minlength=len(sizes))
            count += len(parts.status)
            advance(len(parts.status))

    labelled = _labelled(whole, examples, count, [name for head in heads.values() for name in head.helpers])
    # A training row is known by all of its fields, so it is not recognized without some of its labels.
    lacks_labels = examples.are_files and (examples.unlabelled or len(labelled) < len(heads))
    found = {
        "data": examples.title,
        "examples": count,
        "seen": (examples.seen or None) if lacks_labels else examples.seen,
    }
    found |= {"rejected": examples.rejections.counts.total()}
    found |= {"rejected_reasons": examples.rejections.commonest(), "metrics": _metrics(whole, labelled)}
    if export.pasts:
        warn_of_losses(heads, _metrics(whole, labelled), examples.title)
    slices = [
        {"value": examples.slices[index], "examples": int(sizes[index]), "metrics": _metrics(cards, labelled)}
        for index, cards in sorted(sliced.items())
    ]
    return found | ({"by": by, "period": examples.period, "slices": slices} if by else {})


def _labelled(cards: dict[str, Scorecard], examples: Examples, count: int, weighing: list[str]) -> list[str]:
    title = examples.title
    if not count:
        raise DataError(f"{title} has too few rows in sequence for a window. Give longer sequences.")
    if not (names := [name for name, card in cards.items() if card.labelled and name not in examples.unlabelled]):
        weights = f", or no {listed(weighing)} to weigh them by" if weighing else ""
        raise DataError(
            f"{title} has no labels for {listed(cards)}{weights}. Give labelled rows, or use `fullpass predict`."
        )
    if others := [name for name in cards if name not in names]:
        log.warning(plain(f"{title} has no labels for {listed(others)}, so only the other heads are scored"))
    return names


def _metrics(cards: dict[str, Scorecard], names: list[str]) -> dict[str, Any]:
    return {name: cards[name].result() | {"labelled": cards[name].labelled} for name in names}
