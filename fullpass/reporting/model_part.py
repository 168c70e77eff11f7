"""What the report shows of the newest model."""

import dataclasses
from typing import Any

from fullpass.reporting import concerns, forecast_plots, model_plots
from fullpass.reporting.drawing import Picture, styled
from fullpass.reporting.element_examples import Examples, examples_of
from fullpass.reporting.model_plots import HeadPlots
from fullpass.results import Results
from fullpass_common.files import storage
from trainer.feeding.samples import first_examples
from trainer.scoring.by_step import by_step
from trainer.scoring.diagnosis import examples_to_shuffle, importances, outcomes
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.signature_names import signature_names


@dataclasses.dataclass(frozen=True)
class ModelPart:
    concerns: list[concerns.Concern]
    export: str
    split: str
    """The one that the plots and baselines are of."""
    metrics: dict[str, dict[str, Any]]
    thresholds: dict[str, float]
    training: dict[str, Any] | None
    curves: list[Picture]
    heads: dict[str, HeadPlots]
    examples: dict[str, Examples]

    @classmethod
    def of(cls, results: Results) -> "ModelPart":
        prepared, training = results.prepared.with_thresholds(results.export.thresholds), results.training
        model, split = results.model, list(prepared.manifest["splits"])[-1]
        if training:
            metrics = storage.read_json(f"{results.out}/model/metrics.json")
        else:
            from fullpass.judging.evaluation import evaluate

            metrics = {split: evaluate(results, split=split)["metrics"] if model.heads else {}}
        weighed = {}
        if len(prepared.job.features) > 1 and model.heads:
            weighed = importances(model, prepared, first_examples(prepared, split, examples_to_shuffle(prepared)))
        heads, horizons = {}, by_step(model, prepared, split)
        with styled():
            for name, found in outcomes(model, prepared, split).items():
                head = prepared.job.heads[name]
                heads[name] = model_plots.of_head(found, prepared.stats(head))
                if name in horizons:
                    heads[name].pictures[:0] = forecast_plots.of_horizon(horizons[name])
                if any(harm > 0 for harm in weighed.get(name, {}).values()):
                    heads[name].pictures.append(model_plots.importance(weighed[name], head.score.importance_by))
            curves = _curves(training, model.heads) if training else []
        examples = {name: examples_of(prepared, prepared.job.heads[name], split, model) for name in heads}
        export = results.export.folder.removeprefix(f"{results.out}/")
        warnings = concerns.of_model(prepared, split, metrics[split], Exposure.of(results.export).seen)
        warnings[:0] = concerns.of_gate(prepared, results.out, training)
        return cls(warnings, export, split, metrics, prepared.thresholds, training, curves, heads, examples)


def _curves(training: dict[str, Any], heads: list[str]) -> list[Picture]:
    history, kept = training["history"], training["best_epochs"]
    curves = {"loss": ("Total loss" if len(heads) > 1 else "Loss", max(kept.values()))}
    curves |= {f"{key}_loss": (f"Loss of {name}", kept[name]) for name, key in signature_names(heads).items()}
    return [
        model_plots.learning_curve(history, key, epoch, title)
        for key, (title, epoch) in curves.items()
        if key in history
    ]
