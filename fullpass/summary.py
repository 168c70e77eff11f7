"""What `prepare` and `drift` print."""

from collections.abc import Iterator
from typing import Any

from etl.read.reason_lines import reason_lines
from fullpass_common.errors import listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted, plain
from transforms.artifacts.prepared import Manifest
from transforms.job.every import ANY
from transforms.ops.spelling import as_text


def preparation_summary(manifest: Manifest, out: str, is_reused: bool) -> str:
    rows, data = manifest["rows"], f"{storage.shown(out)}/data"
    splits = ", ".join(f"{split['examples']:,} {name}" for name, split in manifest["splits"].items())
    made = counted(rows["kept"], "row")
    if "unwindowed" in rows:
        made = f"{counted(sum(split['examples'] for split in manifest['splits'].values()), 'window')} from {made}"
    lines = [f"{'Reused' if is_reused else 'Prepared'} {made} in {data}: {splits}."]
    if "filtered" in rows:
        lines.append(f"Left out {rows['filtered']:,} of {counted(rows['read'], 'row')} by `where`.")
    if joins := manifest.get("joins"):
        counts = ", ".join(f"{join['unmatched']:,} in {quoted(name)}" for name, join in joins.items())
        lines.append(f"Rows without a match: {counts}.")
    if (window := manifest.get("window", {})).get("every", ANY) != ANY:
        missing = window["missing_steps"]
        gaps = f"; {missing:,} of them had no row, and count as missing" if missing else ""
        lines.append(f"The steps are {window['every']} apart{gaps}.")
    elif window.get("reach"):
        lines.append("Each row is the next step, however long after the last it comes; `window.every` states a step.")
    if rows.get("unwindowed"):
        lines.append(f"Rows that are in no window, or only as its labels: {rows['unwindowed']:,}.")
    if (borders := manifest.get("borders")) and borders["from"]:
        starts = ", ".join(f"{split} from {as_text(value)}" for split, value in borders["from"].items())
        lines.append(f"Split by {quoted(borders['field'])}: {starts}.")
    if manifest["detected"]:
        lines.append("Detected " + ", ".join(_detected(*item) for item in manifest["detected"].items()) + ".")
    if files := manifest["rejected_files"]:
        where = files[0] if len(files) == 1 else f"{manifest['id']}/rejected-*.jsonl"
        lines.append(f"Rejected {rows['rejected']:,} of {rows['read']:,} rows, listed in {data}/{where}:")
        lines += reason_lines(manifest["rejected_reasons"])
    lines += _of_tables(manifest, data)
    if not is_reused and (known := manifest["analyzed_files"]["known"]):
        new = manifest["analyzed_files"]["new"]
        lines.append(f"Analyzed only the {counted(new, 'new file')}, and kept what was known of {known:,}.")
    if manifest["transform_from"]:
        lines.append(f"The transform is that of {storage.shown(manifest['transform_from'])}, unchanged.")
    return "\n".join(map(plain, lines))


def _of_tables(manifest: Manifest, data: str) -> Iterator[str]:
    for section, effect in (("joins", "what cannot be read is missing"), ("history", "history does without them")):
        for name, entry in manifest.get(section, {}).items():
            if entry["rejected"]:
                where = "".join(f", listed in {data}/{file}" for file in entry["rejected_files"][:1])
                yield f"The table {quoted(name)} has {counted(entry['rejected'], 'faulty row')}, and {effect}{where}:"
                yield from reason_lines(entry["rejected_reasons"])


def drift_summary(found: dict[str, Any]) -> str:
    features = found["features"]
    drifted = {name: entry for name, entry in features.items() if entry["drifted"]}
    rows = counted(found["rows"], "row")
    rows += f", of which {found['rejected']:,} cannot be read" if found["rejected"] else ""
    if not found["drifted"]:
        return f"No drift in {counted(len(features), 'feature')}, over {rows}."
    lines = [f"Drift in {len(drifted):,} of {len(features):,} features, over {rows}:"]
    lines += [f"  {name}: {finding['message']}" for name, entry in drifted.items() for finding in entry["findings"]]
    return "\n".join(map(plain, [*lines, *(f"  {finding['message']}" for finding in found["findings"])]))


def _detected(key: str, values: list[object]) -> str:
    if key.startswith("day_first:"):
        orders = " and ".join("day first" if value else "month first" for value in values)
        return f"{orders} in {quoted(key.removeprefix('day_first:'))}"
    return f"{key} {listed(values)}"
