"""The benchmark table, prepared with DuckDB: split, scaled and numbered by the training rows, shuffled, as Parquet.

usage: python -m benchmarks.baselines.duckdb_recipe TABLE_CSV OUT_FOLDER WORKERS

It holds the table in memory, checks no row, and writes neither TFRecords nor a transform for serving.
"""

import argparse
from pathlib import Path

import duckdb

_SPLITS = {"train": "tenth < 8", "validation": "tenth = 8", "test": "tenth = 9"}


def prepare(table: str, out: Path, workers: int) -> None:
    database = duckdb.connect(config={"threads": workers, "autoinstall_known_extensions": False})
    database.execute("CREATE TABLE given AS FROM read_csv(?)", [table])
    database.execute("CREATE VIEW drawn AS SELECT *, hash(rowid) AS draw, draw % 10 AS tenth FROM given")
    training, outputs, joins = f"drawn WHERE {_SPLITS['train']}", ["clicked"], []
    for name, kind, *_ in database.execute("DESCRIBE given").fetchall():
        if kind == "VARCHAR":
            ranks = f"SELECT {name} AS text, (row_number() OVER (ORDER BY count(*) DESC, {name}))::INT AS id"
            database.execute(f"CREATE TABLE ids_{name} AS {ranks} FROM {training} GROUP BY {name}")
            joins.append(f"LEFT JOIN ids_{name} ON ids_{name}.text = drawn.{name}")
            outputs.append(f"coalesce(ids_{name}.id, 0) AS {name}")
        elif name != "clicked":
            ((mean, spread),) = database.execute(f"SELECT avg({name}), stddev_pop({name}) FROM {training}").fetchall()
            outputs.append(f"coalesce(({name} - {mean}::DOUBLE) / {spread}::DOUBLE, 0)::FLOAT AS {name}")
            outputs.append(f"{name} IS NULL AS {name}_missing")
    out.mkdir(parents=True, exist_ok=True)
    for split, holds in _SPLITS.items():
        query = f"SELECT {', '.join(outputs)} FROM drawn {' '.join(joins)} WHERE {holds} ORDER BY draw"
        database.sql(query).write_parquet(str(out / f"part-{split}.parquet"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("out", type=Path)
    parser.add_argument("workers", type=int)
    prepare(**vars(parser.parse_args()))
