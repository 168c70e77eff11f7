"""What the report shows of the prepared data."""

import dataclasses

from fullpass.descriptions import described
from fullpass.reporting import concerns
from fullpass.reporting.data_plots import DataPlots
from fullpass.reporting.drawing import Picture, styled, thumbnail
from fullpass.reporting.element_examples import Examples, examples_of
from fullpass_common.terminal.progress import advance, progress_bar
from fullpass_common.terminal.text import percent
from trainer.feeding.samples import first_examples, last_steps, measures_of
from transforms.artifacts.prepared import Prepared
from transforms.column import Column
from transforms.features.base import Feature
from transforms.heads.base import Head
from transforms.lazy import Tensor
from transforms.statistics.measures import Measures
from transforms.statistics.profiles import Profile

_SAMPLED_ROWS = 4000
_THUMBNAILS = 12
_CAPTIONED_HEADS = 2
_MANY_CLASSES = 12


@dataclasses.dataclass(frozen=True)
class Card:
    """Of one feature or head."""

    job_key: str
    name: str
    kind: str
    statistics: str
    remarks: list[str]
    plots: list[Picture]
    thumbnails: list[Picture]
    examples: Examples


@dataclasses.dataclass(frozen=True)
class DataPart:
    concerns: list[concerns.Concern]
    heads: list[Card]
    features: list[Card]
    """Those with a warning first."""

    @classmethod
    def of(cls, prepared: Prepared) -> "DataPart":
        job, plots = prepared.job, DataPlots()
        rows = last_steps(job, first_examples(prepared, next(iter(prepared.manifest["splits"])), _SAMPLED_ROWS))
        sample = measures_of(prepared, rows)
        found, captions = concerns.of_data(prepared, sample), _captions(prepared, sample)
        with styled(), progress_bar("Drawing", len(job.columns), " columns"):
            heads = [_card(prepared, head, plots, []) for head in job.heads.values()]
            features = [
                _card(prepared, feature, plots, _thumbnails(prepared, feature, rows, captions))
                for feature in job.features.values()
            ]
        warned = {job_key for concern in found for job_key, _, _ in concern.cases}
        return cls(found, heads, sorted(features, key=lambda card: card.job_key not in warned))


def _card(prepared: Prepared, column: Column, plots: DataPlots, thumbnails: list[Picture]) -> Card:
    stats, distribution = prepared.stats(column), prepared.distributions[column.job_key]
    splits = {split: profile for split, profile in distribution.splits.items() if profile.present}
    pictures, remarks = [], []
    if gaps := [f"{_missing(each)} in {split}" for split, each in distribution.splits.items() if each.missing]:
        remarks.append(f"Missing: {', '.join(gaps)}.")
    if distribution.axis and splits:
        picture, beyond = plots.histogram(distribution.axis, splits)
        pictures.append(picture)
        remarks += (
            [f"Beyond the plot's ends: {percent(beyond)}."] if beyond >= 0.001 and len(distribution.axis.bars) else []
        )
    if any(profile.tally.sum() for profile in splits.values()):
        pictures.append(plots.shares(distribution, prepared.id_names(column)))
    if len(stats.get("counts", ())) > _MANY_CLASSES:
        pictures.append(plots.class_sizes(stats["counts"], getattr(column, "unit", "row")))
    if any(profile.channel_sums.size for profile in splits.values()) and "bits" not in stats:
        pictures.append(plots.channels(splits))
    examples = examples_of(prepared, column, "train") if isinstance(column, Head) and column.each else Examples()
    advance(1)
    kind = f"{stats['type']} {stats['shape']}".replace("None", "any") if stats.get("shape") else stats["type"]
    return Card(
        column.job_key, column.name, kind, described(stats | {"missing": 0}), remarks, pictures, thumbnails, examples
    )


def _missing(profile: Profile) -> str:
    return percent(profile.missing / profile.rows) if profile.missing >= profile.rows / 100 else f"{profile.missing:,}"


def _captions(prepared: Prepared, sample: dict[str, Measures]) -> list[str]:
    """The labels of the first rows."""
    heads = [
        (head, sample[head.job_key], prepared.id_names(head))
        for head in prepared.job.heads.values()
        if not prepared.axes(head) or prepared.job.window
    ]
    return [
        ", ".join(
            str(head.decoded(measures, row, prepared.stats(head), names))
            for head, measures, names in heads[:_CAPTIONED_HEADS]
            if not measures.missing[row]
        )
        for row in range(min(len(next(iter(sample.values())).missing), _THUMBNAILS))
    ]


def _thumbnails(prepared: Prepared, feature: Feature, rows: dict[str, Tensor], captions: list[str]) -> list[Picture]:
    pictures = ((feature.picture(rows, row, prepared.stats(feature)), text) for row, text in enumerate(captions))
    return [thumbnail(values, text) for values, text in pictures if values is not None and values.size]
