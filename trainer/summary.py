"""What training and tuning print."""

import shlex
from typing import Any

from fullpass_common.errors import quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted, metric, plain, table
from trainer.tuning.trials import Trial, Trials
from transforms.artifacts.exports import PUBLISHED, Export, export_of, last_training
from transforms.artifacts.exposure import caveat

_START = "the start (no epoch did better)"


def training_summary(metrics: dict[str, Any], target: str) -> str:
    training = last_training(target)
    epochs = len(training["history"]["loss"])
    splits = [split for split in metrics if split != "train"] or ["train"]
    rows = [["head", "metric", *splits, "baseline"]]
    for head, scores in metrics[splits[-1]].items():
        for index, (name, baseline) in enumerate(scores["baseline"].items()):
            values = [*(metrics[split][head][name] for split in splits), baseline]
            rows.append(["" if index else plain(head), plain(name), *map(metric, values)])
    name, export = storage.shown(target), Export(export_of(target, training))
    return "\n".join(
        [
            f"Trained for {counted(epochs, 'epoch')}, and kept the weights of {kept_epochs(training)}.",
            table(rows, left=2),
            *(f"Caution: {caveat(f'the {split} split', share)}." for split, share in export.manifest["seen"].items()),
            *threshold_lines(export.thresholds),
            *_gate_lines(name, training["gate"]),
            plain(f"Device:  {training['device']}"),
            f"Metrics: {name}/model/metrics.json",
            f"Export:  {storage.shown(export.folder)}" + ", held back" * bool(training.get("held_back")),
        ]
    )


def threshold_lines(thresholds: dict[str, float]) -> list[str]:
    return [plain(f"The threshold of {quoted(head)} is {threshold}.") for head, threshold in thresholds.items()]


def _gate_lines(out: str, gate: dict[str, Any] | None) -> list[str]:
    if not gate:
        return []
    earlier = f"{PUBLISHED}/{gate['against']}"
    if not gate["heads"]:
        return [plain(f"Published without a comparison with {out}/{earlier}: {gate['reason']}.")]
    rows = [["head", "metric", earlier, "this model", ""]]
    for head, own in gate["heads"].items():
        remark = "worse" if own["is_material"] else "a little worse" * (own["verdict"] == "worse")
        figures = own["metrics"][own["decided_by"]]
        rows.append([plain(head), own["decided_by"], metric(figures["a"]), metric(figures["b"]), remark])
    examples = f"{gate['examples']:,} validation examples" + " that are new to it" * bool(gate["trained_on"])
    outcome = "clearly worse, and is not published" if gate["holds_back"] else "good enough, and is published"
    return [plain(f"Compared with {out}/{earlier} on {examples}, this model is {outcome}."), table(rows, left=2)]


def kept_epochs(training: dict[str, Any]) -> str:
    epochs = {head: f"epoch {epoch}" if epoch else _START for head, epoch in training["best_epochs"].items()}
    if len(distinct := set(epochs.values())) == 1:
        return distinct.pop()
    return plain(", ".join(f"{epoch} for {head}" for head, epoch in epochs.items()))


def trial_line(trial: Trial) -> str:
    epochs = counted(len(trial.losses), "epoch")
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
