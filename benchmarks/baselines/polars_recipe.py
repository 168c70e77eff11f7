"""The benchmark table, prepared with Polars: split, scaled and numbered by the training rows, shuffled, as Parquet.

usage: python -m benchmarks.baselines.polars_recipe TABLE_CSV OUT_FOLDER WORKERS

It holds the table in memory, checks no row, and writes neither TFRecords nor a transform for serving.
"""

import argparse
import os
from pathlib import Path


def prepare(table: str, out: Path, workers: int) -> None:
    os.environ["POLARS_MAX_THREADS"] = str(workers)  # read once, on import
    import polars as pl

    rows = pl.read_csv(table).sample(fraction=1, shuffle=True, seed=0)
    held_out = len(rows) // 10
    splits = {"test": rows[:held_out], "validation": rows[held_out : 2 * held_out], "train": rows[2 * held_out :]}
    outputs = []
    for known in splits["train"]:
        column = pl.col(known.name)
        if known.name == "clicked":
            outputs.append(column)
        elif known.dtype == pl.String:
            values = known.value_counts(sort=True)[known.name]
            outputs.append(column.cast(pl.Enum(values), strict=False).to_physical().fill_null(len(values)))
        else:
            outputs.append(((column - known.mean()) / known.std(ddof=0)).cast(pl.Float32).fill_null(0))
            outputs.append(column.is_null().name.suffix("_missing"))
    out.mkdir(parents=True, exist_ok=True)
    for name, split in splits.items():
        split.select(outputs).write_parquet(out / f"part-{name}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("out", type=Path)
    parser.add_argument("workers", type=int)
    prepare(**vars(parser.parse_args()))
