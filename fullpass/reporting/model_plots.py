"""How training went, and where a head is right and wrong."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from fullpass.reporting.drawing import COLOURS, FAINT, MAIN, Picture, drawn, label, new_axes
from transforms.column import UNSEEN
from transforms.heads.curves import Curves, Cuts
from transforms.heads.scores import Amounts, OneOfMany, Outcomes, YesOrNo
from transforms.heads.thresholds import threshold_in
from transforms.statistics.stats import Stats

_SQUARE = 2.9
_MATRIX_CLASSES = 12
_LISTED_CONFUSIONS = 8
_SHOWN_FEATURES = 12
_POINTS = 4000
_CALIBRATION_BINS = 10
_CORNERS = 400


@dataclasses.dataclass(frozen=True)
class HeadPlots:
    pictures: list[Picture]
    confusions: list[tuple[str, str, int]] = dataclasses.field(default_factory=list)
    """The commonest mistakes: the true class, the predicted one, and how often."""


def learning_curve(history: dict[str, list[float | None]], key: str, best_epoch: int, title: str) -> Picture:
    axes, shown = new_axes(2.4), []
    for split, name in (("train", key), ("validation", f"val_{key}")):
        if name in history:
            shown.append(values := np.array(history[name], float))
            epochs = np.arange(1, len(values) + 1)
            axes.plot(epochs, values, color=COLOURS[split], label=split, marker="o" if len(values) < 12 else None, ms=3)
    axes.axvline(best_epoch, color=FAINT, linestyle=":", linewidth=1, label="kept")
    axes.set(xlabel="epoch", ylabel="loss")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.legend()
    return drawn(axes, title)


def importance(losses: dict[str, float], metric: str) -> Picture:
    names = sorted(losses, key=lambda name: -losses[name])[:_SHOWN_FEATURES]
    axes = new_axes(max(0.2 * len(names) + 0.6, 1.5), left=1.55)
    axes.barh(range(len(names)), [max(losses[name], 0) for name in names], 0.7, color=MAIN)
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.tick_params(axis="y", length=0)
    axes.locator_params("x", nbins=3)
    axes.set(xlim=(0, None), ylim=(len(names) - 0.5, -0.5), xlabel=f"harm to {metric} if shuffled")
    return drawn(axes, "Features that matter" + (f", of {len(losses):,}" if len(losses) > len(names) else ""))


def of_head(found: Outcomes, stats: Stats) -> HeadPlots:
    classes = stats.get("classes", [])
    match found:
        case YesOrNo(true, _, guessed) if true.shape[1] == 1:
            matrix = _confusion(true[:, 0].astype(int), guessed[:, 0].astype(int), classes, np.arange(2))
            return HeadPlots([matrix, *_of_chances(found, threshold_in(stats))])
        case YesOrNo(true, _, guessed):
            involved = true.sum(axis=0) + guessed.sum(axis=0)
            f1 = 2 * (true & guessed).sum(axis=0)[involved > 0] / involved[involved > 0]
            return HeadPlots([*_of_chances(found, threshold_in(stats)), _by_class(f1, "F1")])
        case OneOfMany(true, chances):
            return _one_of_many(true, chances, [*classes, UNSEEN])
        case Amounts(true, predicted):
            known = ~np.isnan(true) & np.isfinite(predicted)
            return _amounts(true[known], predicted[known])


def _of_chances(found: YesOrNo, threshold: float) -> list[Picture]:
    """With the classes pooled."""
    rows = slice(None, None, found.true.size // 2**20 + 1)
    positive, chance = found.true[rows].ravel(), found.chance[rows].ravel()
    cuts = _cuts(positive, chance, np.repeat(found.weight[rows], found.true.shape[1]))
    return [*_precision_recall(cuts, threshold), *_roc(cuts), _calibration(positive, chance, "predicted probability")]


def _cuts(positive: np.ndarray, chance: np.ndarray, weight: np.ndarray) -> Cuts:
    (curves := Curves(1)).add(positive[:, None], chance[:, None], weight)
    return curves.cuts()


def _one_of_many(true: np.ndarray, chances: np.ndarray, names: list[str]) -> HeadPlots:
    guessed = chances.argmax(axis=1)
    is_right = true == guessed
    calibration = _calibration(is_right, chances.max(axis=1), "probability of the class named")
    if len(occurring := np.union1d(true, guessed)) <= _MATRIX_CLASSES:
        curve = _roc(_cuts(true == 1, chances[:, 1], true < 2)) if chances.shape[1] == 2 else []
        return HeadPlots([_confusion(true, guessed, names, occurring), *curve, calibration])
    mistakes = collections.Counter(
        zip(true[~is_right].tolist(), guessed[~is_right].tolist(), strict=True)
    ).most_common()
    confused = list(dict.fromkeys(index for pair, _ in mistakes for index in pair))[:_MATRIX_CLASSES]
    matrix = [_confusion(true, guessed, names, np.array(confused), len(occurring))] if confused else []
    sizes = np.bincount(true)
    recalls = _by_class(np.bincount(true, is_right)[sizes > 0] / sizes[sizes > 0], "recall")
    listed = [(names[first], names[second], count) for (first, second), count in mistakes[:_LISTED_CONFUSIONS]]
    return HeadPlots([*matrix, recalls, calibration], listed)


def _amounts(true: np.ndarray, guessed: np.ndarray) -> HeadPlots:
    if not len(true):
        return HeadPlots([])
    axes, ends = new_axes(_SQUARE), _ends(np.concatenate([true, guessed]))
    shown = np.random.default_rng(0).permutation(len(true))[:_POINTS]
    size, alpha = (12, 0.7) if len(shown) < 300 else (5, 0.25)
    axes.scatter(true[shown], guessed[shown], size, MAIN, alpha=alpha, linewidths=0, rasterized=True)
    axes.plot(ends, ends, color=FAINT, linestyle="--", linewidth=1)
    axes.set(xlim=ends, ylim=ends, xlabel="true", ylabel="predicted")

    errors = new_axes(_SQUARE)
    counts, edges = np.histogram(guessed - true, int(np.clip(len(true) ** 0.5, 8, 40)), _ends(guessed - true))
    errors.stairs(counts, edges, fill=True, color=MAIN, alpha=0.6)
    errors.axvline(0, color=FAINT, linestyle="--", linewidth=1)
    errors.set(xlabel="predicted minus true", ylabel="labels")
    return HeadPlots([drawn(axes, "Predicted against true"), drawn(errors, "Errors")])


def _ends(values: np.ndarray) -> tuple[float, float]:
    """Without far outliers, which would squeeze all else into a corner."""
    low, high = np.quantile(values, [0.005, 0.995])
    span = (high - low) or max(abs(low), 1) * 1e-3
    return max(values.min() - span / 30, low - span / 4), min(values.max() + span / 30, high + span / 4)


def _confusion(
    true: np.ndarray, guessed: np.ndarray, names: Sequence[str], shown: np.ndarray, of: int | None = None
) -> Picture:
    counts = np.array([np.bincount(guessed[true == row], minlength=len(names))[shown] for row in shown])
    shares = counts / np.maximum(np.bincount(true, minlength=len(names))[shown], 1)[:, None]
    labels = [label(names[index], 16) for index in shown]
    longest = max(map(len, labels))
    is_upright = longest * len(shown) <= 26
    left, bottom = 0.4 + 0.062 * longest, 0.5 if is_upright else 0.4 + 0.048 * longest
    axes = new_axes(bottom + min(3.5 - left, 2.3) + 0.1, left, bottom, 0.05)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    size = min(9, 190 / len(shown) / max(len(f"{counts.max():,}") * 0.8, 2.2))
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "#1d2733"
        if count or len(shown) < 5:
            axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=colour, size=size)
    indices = np.arange(len(shown)) + 0.5
    slanted: dict[str, Any] = {} if is_upright else {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(indices, labels, size=7.5, **slanted)
    axes.set_yticks(indices, labels, size=7.5)
    axes.set(ylim=(len(shown), 0), xlabel="predicted", ylabel="true")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return drawn(axes, f"The {len(shown)} most confused of {of:,} classes" if of else "Confusion matrix")


def _roc(cuts: Cuts) -> list[Picture]:
    if not (cuts.positives.any() and cuts.negatives.any()):
        return []
    false, true = (np.cumsum([0, *side[::-1]]) / side.sum() for side in (cuts.negatives, cuts.positives))
    axes = _unit_square("false positive rate", "true positive rate")
    axes.plot(*_corners(false, true), color=MAIN)
    return [drawn(axes, "ROC curve")]


def _precision_recall(cuts: Cuts, threshold: float) -> list[Picture]:
    if not cuts.positives.any():
        return []
    recall, precision = cuts.from_here_up(cuts.positives) / cuts.positives.sum(), cuts.precisions()
    axes = _unit_square("recall", "precision", chance=(precision[0], precision[0]))
    axes.plot(*_corners(recall, precision), color=MAIN)
    for cut in np.flatnonzero(cuts.lowest > np.float32(threshold))[:1]:
        marked = f"threshold {threshold:g}"
        axes.plot(recall[cut], precision[cut], "o", color=COLOURS["validation"], label=marked, clip_on=False)
        axes.legend(handletextpad=0)
    return [drawn(axes, "Precision and recall")]


def _corners(across: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few points of a curve, evenly along it."""
    along = np.cumsum(np.abs(np.diff(across, prepend=across[0])) + np.abs(np.diff(up, prepend=up[0])))
    chosen = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _CORNERS)).clip(max=len(up) - 1))
    return across[chosen], up[chosen]


def _calibration(happened: np.ndarray, chance: np.ndarray, what: str) -> Picture:
    """The area of a point follows its rows."""
    bins = np.clip(np.nan_to_num(chance) * _CALIBRATION_BINS, 0, _CALIBRATION_BINS - 1).astype(int)
    sizes = np.bincount(bins)
    predicted, observed = (np.bincount(bins, each)[sizes > 0] / sizes[sizes > 0] for each in (chance, happened))
    axes = _unit_square(what, "how often it was so")
    axes.plot(predicted, observed, color=MAIN, linewidth=0.8, alpha=0.5)
    axes.scatter(predicted, observed, 6 + 110 * sizes[sizes > 0] / sizes.max(initial=1), MAIN, clip_on=False)
    return drawn(axes, "Calibration")


def _by_class(scores: np.ndarray, name: str) -> Picture:
    axes = new_axes(_SQUARE)
    axes.hist(scores, 10, range=(0, 1), color=MAIN, alpha=0.6, rwidth=0.92)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.locator_params("y", integer=True)
    axes.set(xlabel=f"{name} of a class", ylabel="classes")
    return drawn(axes, "How the classes fare")


def _unit_square(across: str, up: str, chance: tuple[float, float] = (0, 1)) -> Any:
    """`chance` is the heights of the dashed line at its two ends."""
    axes = new_axes(_SQUARE)
    axes.plot([0, 1], chance, color=FAINT, linestyle="--", linewidth=1)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up)
    return axes
