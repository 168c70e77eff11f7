"""The metrics that classes get where each pixel, word or step has one."""

from collections.abc import Sequence

import numpy as np

from transforms.heads.scores import LABELLED, NO_LABEL, Answered, OneOfMany, Outcomes, YesOrNo


class Overlap:
    """`mean_iou`: for each class that is true or predicted anywhere, where it is both over where it is either."""

    def __init__(self) -> None:
        self._sums: np.ndarray | float = 0.0

    def add(self, batch: Outcomes) -> None:
        if isinstance(batch, OneOfMany):
            guessed, count = batch.chances.argmax(axis=-1), batch.chances.shape[-1] + 1
            parts = ((batch.true, batch.true == guessed), (batch.true, 1), (guessed, 1))
            self._sums += np.array([np.bincount(ids, batch.weight * counted, count) for ids, counted in parts])
        elif isinstance(batch, YesOrNo):
            true, guessed = batch.true, batch.guessed
            if true.shape[1] == 1:
                true, guessed = np.hstack([~true, true]), np.hstack([~guessed, guessed])
            self._sums += np.array([batch.weight @ each for each in (true & guessed, true, guessed)])

    def result(self) -> dict[str, float | None]:
        both, true, guessed = np.reshape(self._sums * np.ones((3, 1)), (3, -1))
        occurs = true + guessed > 0
        return {"mean_iou": float(np.mean(both[occurs] / (true + guessed - both)[occurs])) if occurs.any() else None}


class Spans:
    """`span_f1`, as CoNLL scores it: a span counts where its kind and both of its ends are right.

    An I- tag begins a span unless it follows a tag of its kind. A span of tags that training never saw is missed.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        kinds = [name[2:] if name != "O" else None for name in classes]
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys([None, *kinds]))}
        self._kinds = np.array([*map(numbers.get, kinds), len(numbers)])
        self._begins = np.array([*(name.startswith("B") for name in classes), False])
        self._right = self._involved = 0.0

    @staticmethod
    def suit(classes: Sequence[str]) -> bool:
        return all(name in ("O", "B", "I") or name.startswith(("B-", "I-")) for name in classes)

    def add(self, rows: Answered, true: np.ndarray) -> None:
        """Of whole rows, whose steps have these class ids."""
        is_labelled = rows.status != NO_LABEL
        true = np.where(rows.status == LABELLED, true, len(self._kinds) - 1)
        wanted, found = (self._spans(ids, is_labelled) for ids in (true, rows.prediction.argmax(axis=-1)))
        weights = rows.weight.max(axis=1, initial=0)
        self._right += sum(weights[row] for row, *_ in wanted & found)
        self._involved += sum(weights[row] for spans in (wanted, found) for row, *_ in spans)

    def result(self) -> dict[str, float | None]:
        return {"span_f1": float(2 * self._right / self._involved) if self._involved else None}

    def _spans(self, ids: np.ndarray, is_labelled: np.ndarray) -> set[tuple[int, ...]]:
        """Each is its row, its first and its last step, and its kind."""
        kinds, edge = self._kinds[ids] * is_labelled, ((0, 0), (1, 1))
        around = np.pad(kinds, edge)
        is_border = (around[:, 1:] != around[:, :-1]) | np.pad(self._begins[ids], edge)[:, 1:]
        (rows, firsts), (_, lasts) = (np.nonzero(side & (kinds > 0)) for side in (is_border[:, :-1], is_border[:, 1:]))
        return set(zip(rows.tolist(), firsts.tolist(), lasts.tolist(), kinds[rows, firsts].tolist(), strict=True))
