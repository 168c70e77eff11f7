"""What a training prints at its end."""

from typing import Any

from transforms import storage
from transforms.console import metric, plain, table
from transforms.exports import export_numbers


def training_summary(metrics: dict[str, Any], target: str) -> str:
    training = storage.read_json(f"{target}/model/training.json")
    epochs = len(training["history"]["loss"])
    splits = [split for split in metrics if split != "train"] or ["train"]
    rows = [["head", "metric", *splits, "baseline"]]
    for head, scores in metrics[splits[-1]].items():
        for index, (name, baseline) in enumerate(scores["baseline"].items()):
            values = [*(metrics[split][head][name] for split in splits), baseline]
            rows.append(["" if index else plain(head), plain(name), *map(metric, values)])
    name = storage.shown(target)
    return "\n".join(
        [
            f"Trained for {epochs} epoch{'s' * (epochs > 1)}, and kept the weights of epoch {training['best_epoch']}.",
            table(rows, left=2),
            f"Metrics: {name}/model/metrics.json",
            f"Export:  {name}/export/{export_numbers(target)[-1]}",
        ]
    )
