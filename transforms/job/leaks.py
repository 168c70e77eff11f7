"""Refuses a job whose features would give the model its labels."""

from collections.abc import Collection, Iterable, Mapping

from fullpass_common.errors import listed, quoted
from transforms.features.base import Feature
from transforms.heads.base import Head
from transforms.job.lineage import Lineage
from transforms.options import refuse


def refuse_leaks(
    features: Collection[Feature], heads: Iterable[Head], lineage: Lineage, renamed: Mapping[str, str]
) -> None:
    """`renamed` is the source's `fields`. The history of a label is no leak, since it is strictly earlier."""

    def as_columns(names: Iterable[str]) -> set[str]:
        return {renamed.get(name, name) for name in names}

    behind = {feature.name: as_columns(lineage.behind(feature.fields)) for feature in features}
    for head in heads:
        for label in head.sources:
            for name in (name for name, fields in behind.items() if renamed.get(label, label) in fields):
                column = quoted(renamed.get(label, label))
                _refuse(name, f"it is made from {column}, which is the label of {head.job_key}")
            # A ratio may be predicted from its denominator, but not from both of its parts.
            parts = as_columns(lineage.ingredients([label])) if head.unit != "pixel" else set()  # a mask's is a path
            if parts and parts <= set().union(*behind.values()):
                name = next(name for name in reversed(behind) if parts & behind[name])
                cause = f"the label of {head.job_key} is derived from {listed(sorted(parts))} alone"
                _refuse(name, f"{cause}, which the features are made from")


def _refuse(feature: str, cause: str) -> None:
    cure = "Remove the feature, or say `reconstruct: true` on the head."
    refuse(f"{cause}, so the model would be given the answer. {cure}", "features", feature)
