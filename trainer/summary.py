"""What training and tuning print."""

import shlex
from typing import Any

from fullpass_common.files import storage
from fullpass_common.terminal.text import metric, plain, table
from trainer.tuning.trials import Trial, Trials
from transforms.artifacts.exports import Export, export_numbers
from transforms.artifacts.exposure import caveat


def training_summary(metrics: dict[str, Any], target: str) -> str:
    training = storage.read_json(f"{target}/model/training.json")
    epochs = len(training["history"]["loss"])
    splits = [split for split in metrics if split != "train"] or ["train"]
    rows = [["head", "metric", *splits, "baseline"]]
    for head, scores in metrics[splits[-1]].items():
        for index, (name, baseline) in enumerate(scores["baseline"].items()):
            values = [*(metrics[split][head][name] for split in splits), baseline]
            rows.append(["" if index else plain(head), plain(name), *map(metric, values)])
    name, seen = storage.shown(target), Export(target).manifest["seen"]
    return "\n".join(
        [
            f"Trained for {epochs} epoch{'s' * (epochs > 1)}, and kept the weights of {kept_epochs(training)}.",
            table(rows, left=2),
            *(f"Caution: {caveat(f'the {split} split', share)}." for split, share in seen.items()),
            plain(f"Device:  {training['device']}"),
            f"Metrics: {name}/model/metrics.json",
            f"Export:  {name}/export/{export_numbers(target)[-1]}",
        ]
    )


def kept_epochs(training: dict[str, Any]) -> str:
    epochs = training["best_epochs"]
    if len(set(epochs.values())) == 1:
        return f"epoch {max(epochs.values())}"
    return plain(", ".join(f"epoch {epoch} for {head}" for head, epoch in epochs.items()))


def trial_line(trial: Trial) -> str:
    epochs = f"{len(trial.losses)} epoch{'s' * (len(trial.losses) != 1)}"
    outcome = f"loss {metric(trial.loss)} after {epochs}" + f" ({trial.state})" * (trial.state != "finished")
    return plain(f"Trial {trial.number}: {'failed' if trial.state == 'failed' else outcome}, with {_settings(trial)}")


def tuning_summary(trials: Trials, out: str) -> str:
    best, first, name = trials.best(), trials.trials[0], storage.shown(out)
    lines = [f"Best of {len(trials.trials)}: trial {best.number}, with {_settings(best)}."]
    if best is not first and first.loss is not None:
        lines.append(
            f"Its validation loss is {metric(best.loss)}, where the job's own settings give {metric(first.loss)}."
        )
    command = shlex.join(["fullpass", "train", name, "--job", f"{name}/tune/best.yaml"])
    return "\n".join(map(plain, [*lines, f"Train with it: {command}"]))


def _settings(trial: Trial) -> str:
    return ", ".join(f"{key}={value}" for key, value in trial.settings.items()) or "the job's own settings"
