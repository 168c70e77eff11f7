"""What `evaluate` and `compare` print."""

from typing import Any

from etl.read.reason_lines import reason_lines
from fullpass_common.errors import quoted
from fullpass_common.terminal.text import counted, metric, plain, table
from trainer.summary import threshold_lines
from transforms.artifacts.exposure import caveat
from transforms.job.sections import SPLITS

_DATA = {"all": "all splits"} | {split: f"the {split} split" for split in SPLITS}
_VERDICTS = {"worse": "B is worse", "better": "B is better", "mixed": "a trade-off", "unclear": "no clear difference"}


def model_lines(found: dict[str, Any]) -> list[str]:
    held_back = f" The last training's, in {found['held_back']}, is held back." if found["held_back"] else ""
    return [plain(f"The model is {found['export']}.{held_back}"), *threshold_lines(found["thresholds"])]


def evaluation_summary(found: dict[str, Any]) -> str:
    scored = _DATA.get(found["data"], found["data"])
    lines = [*model_lines(found), f"Scored {counted(found['examples'], 'example')} of {scored}."]
    if found["seen"] != 0 and found["data"] != "train":
        lines.append(f"Caution: {caveat(scored, found['seen'])}.")
    if rejected := found["rejected"]:
        lines += [f"Left out {counted(rejected, 'row')} that cannot be read:", *reason_lines(found["rejected_reasons"])]
    rows = [["head", "metric", "model", "baseline"]]
    for head, scores in found["metrics"].items():
        for index, (name, baseline) in enumerate(scores["baseline"].items()):
            rows.append(["" if index else plain(head), plain(name), metric(scores[name]), metric(baseline)])
    parts = ["\n".join([*map(plain, lines), table(rows, left=2)])]
    for head, scores in found["metrics"].items() if "slices" in found else ():
        names = list(scores["baseline"])
        rows = [[plain(found["by"]), "labelled", *map(plain, names), f"baseline {names[0]}"]]
        for each in found["slices"]:
            own = each["metrics"][head]
            values = [*(own[name] for name in names), own["baseline"][names[0]]]
            rows.append([plain(each["value"])[:60], f"{own['labelled']:,}", *map(metric, values)])
        parts.append(f"{plain(head)}, by {found['period'] or 'slice'}:\n{table(rows, left=1)}")
    for head, harms in found.get("importance", {}).items():
        rows = [["feature", f"harm to {found['importance_by'][head]}"]]
        rows += [[plain(name), metric(harm)] for name, harm in harms.items()]
        parts.append(f"{plain(head)}, with each feature shuffled in turn:\n{table(rows, left=1)}")
    return "\n\n".join(parts)


def comparison_summary(found: dict[str, Any]) -> str:
    scored = _DATA.get(found["data"], found["data"])
    lines = [
        f"A is {found['a']}, and B is {found['b']}.",
        f"Compared on {counted(found['examples'], 'example')} of {scored}.",
    ]
    if found["trained_on"]:
        lines.append(f"Left out {found['trained_on']:,} more, on which one of the two was trained, or may have been.")
    if found["rejected"]:
        lines.append(f"Left out {counted(found['rejected'], 'row')} that cannot be read.")
    lines += [f"Caution: it is not known whether {name} was trained on these rows." for name in found["may_have_seen"]]
    lines += [f"{quoted(head)} is not compared: {reason}." for head, reason in found["not_compared"].items()]
    rows = [["head", "metric", "A", "B", "B - A", "95% interval", ""]]
    for head, own in found["heads"].items():
        for index, name in enumerate(dict.fromkeys([own["metric"], *own["metrics"]])):
            verdict = _VERDICTS[own["verdict"]] if name == own["decided_by"] else ""
            rows.append(["" if index else plain(head), name, *_figures(own["metrics"][name]), verdict])
    parts = ["\n".join([*map(plain, lines), table(rows, left=2)])]
    for head, whole in found["heads"].items() if "slices" in found else ():
        rows = [[plain(found["by"]), "labelled", "A", "B", "B - A", "95% interval", ""]]
        for each in found["slices"]:
            if own := each["heads"].get(head):
                is_shown = own["verdict"] != "unclear" and own["decided_by"] == own["metric"]
                verdict = _VERDICTS[own["verdict"]] if is_shown else ""
                rows.append([plain(each["value"])[:60], f"{own['labelled']:,}", *_figures(own), verdict])
        parts.append(f"{whole['metric']} of {plain(head)}, by {found['period'] or 'slice'}:\n{table(rows, left=1)}")
    return "\n\n".join(parts)


def _figures(own: dict[str, Any]) -> list[str]:
    interval = " to ".join(map(_signed, own["interval"])) if own["interval"] else "-"
    return [metric(own["a"]), metric(own["b"]), _signed(own["difference"]), interval]


def _signed(value: float | None) -> str:
    return "+" * ((value or 0) > 0) + metric(value)
