"""`inspect`: what was prepared, with a few records decoded."""

import json
from typing import Any

from fullpass.descriptions import described
from fullpass.judging.summary import model_lines
from fullpass.results import Results
from fullpass.starter_program import starter_program
from fullpass_common.terminal.text import plain, table
from trainer.feeding.inputs import model_inputs
from trainer.feeding.samples import first_examples, last_steps, measures_of
from transforms.artifacts.exports import export_numbers
from transforms.artifacts.prepared import Prepared
from transforms.lazy import Tensor

_RECORDS = 3
_CELL_WIDTH = 28
_NAMED_INPUTS = 4


def inspect(prepared: Prepared, results: Results) -> dict[str, Any]:
    job, manifest = prepared.job, prepared.manifest
    model = results.described() | {"is_of_this_data": results.has_own_model} if export_numbers(results.out) else None
    stored = first_examples(prepared, next(iter(manifest["splits"])), _RECORDS)
    inputs = model_inputs(prepared, stored)
    labels = {name: stored[head.label_key] for name, head in job.heads.items()}
    measures = measures_of(prepared, last_steps(job, stored))
    records: list[dict[str, Any]] = [{"features": {}, "heads": {}} for _ in range(len(next(iter(inputs.values()))))]
    for column in job.columns:
        found, stats, names = measures[column.job_key], prepared.stats(column), prepared.id_names(column)
        for row, record in enumerate(records):
            record[column.section][column.name] = (
                None if found.missing[row] else column.decoded(found, row, stats, names)
            )
    varying = {name for name, entry in prepared.layout.items() if None in entry["shape"]}
    varying |= {feature.mask_key for name, feature in job.features.items() if name in varying}
    return {key: manifest[key] for key in ("rows", "features", "heads")} | {
        "splits": {
            name: {key: entry[key] for key in ("examples", "files")} for name, entry in manifest["splits"].items()
        },
        "model": model,
        "window": job.window and job.window.length,
        "inputs": {name: _spec(values, name in varying) for name, values in inputs.items()},
        "labels": {name: _spec(values, job.heads[name].label_key in varying) for name, values in labels.items()},
        "records": records,
        "python": starter_program(prepared),
    }


def _spec(values: Tensor, varies: bool) -> dict[str, Any]:
    return {"dtype": values.dtype.name, "shape": [None] * (1 + varies) + values.shape[1 + varies :].as_list()}


def inspection_summary(found: dict[str, Any]) -> str:
    rows, unit = found["rows"], f"windows of {found['window']:,}" if found["window"] else "examples"
    splits = [[name, f"{entry['examples']:,}", f"{len(entry['files']):,}"] for name, entry in found["splits"].items()]
    parts = [
        ", ".join(f"{count:,} {state}" for state, count in rows.items()).replace(" ", " rows ", 1) + ".",
        table([["split", unit, "shards"], *splits], left=1),
    ]
    if model := found["model"]:
        parts.append(
            "\n".join([*model_lines(model), *["It was trained on earlier data."] * (not model["is_of_this_data"])])
        )
    for section, specs, title in (("features", found["inputs"], "feature"), ("heads", found["labels"], "head")):
        lines = [
            [plain(name), stats["type"], _shown_spec(specs[name]), plain(described(stats))]
            for name, stats in found[section].items()
        ]
        parts += [table([[title, "type", "in a batch", "in the train split"], *lines], left=4)] if lines else []
    if extra := [name for name in found["inputs"] if name not in found["features"]]:
        more = f" and {len(extra) - _NAMED_INPUTS:,} more" if len(extra) > _NAMED_INPUTS else ""
        parts.append(plain(f"A batch also has {', '.join(extra[:_NAMED_INPUTS])}{more}."))
    cells = [
        [plain(name), *(_cell(record[section][name]) for record in found["records"])]
        for section in ("features", "heads")
        for name in found[section]
    ]
    what = "The last steps of the first windows" if found["window"] else "The first records"
    parts += [f"{what}, decoded:\n{table(cells, left=len(cells[0]))}", "To feed a Keras model of your own:"]
    return "\n\n".join([*parts, "\n".join(f"  {plain(line)}".rstrip() for line in found["python"].splitlines())])


def _shown_spec(spec: dict[str, Any]) -> str:
    return f"{spec['dtype']} [{', '.join(['batch', *(str(size or 'any') for size in spec['shape'][1:])])}]"


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = f"{value['shape']}, mean {value['mean']:.3g}".replace("None", "any")
    text = "(missing)" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = plain(text.removesuffix(".0") if isinstance(value, float) else text)
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 3] + "..."
