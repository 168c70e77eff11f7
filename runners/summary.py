"""What `prepare` prints at its end."""

from transforms import storage
from transforms.console import plain
from transforms.errors import listed, quoted
from transforms.prepared import Manifest


def preparation_summary(manifest: Manifest, out: str, is_reused: bool) -> str:
    rows, data = manifest["rows"], f"{storage.shown(out)}/data"
    splits = ", ".join(f"{split['examples']:,} {name}" for name, split in manifest["splits"].items())
    lines = [
        f"{'Reused' if is_reused else 'Prepared'} {rows['kept']:,} row{'s' * (rows['kept'] != 1)} in {data}: {splits}."
    ]
    if manifest["detected"]:
        lines.append("Detected " + ", ".join(_detected(*item) for item in manifest["detected"].items()) + ".")
    if files := manifest["rejected_files"]:
        where = files[0] if len(files) == 1 else f"{manifest['id']}/rejected-*.jsonl"
        lines.append(f"Rejected {rows['rejected']:,} of {rows['read']:,} rows, listed in {data}/{where}:")
        for entry in manifest["rejected_reasons"]:
            example = entry["example"]
            place = f"{storage.shown(example['file'])}, row {example['row']}"
            lines.append(f"  {entry['rows']:,} x {entry['reason']}; first at {place}: {quoted(example['value'])}")
    return "\n".join(map(plain, lines))


def _detected(key: str, values: list[object]) -> str:
    if key.startswith("day_first:"):
        orders = " and ".join("day first" if value else "month first" for value in values)
        return f"{orders} in {quoted(key.removeprefix('day_first:'))}"
    return f"{key} {listed(values)}"
