"""Many series of very different sizes: the memory of `prepare` and `forecast`, and the error by size.

usage: python -m benchmarks.forecasts FOLDER [--series N]

Each series has 1,000 days with a weekly pattern of its own, a drifting level, noise, and a few days without a row.
The last 14 days are held back from the job. A quarter of the series is run first, to show how memory grows.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import FULLPASS, machine, measure

_DAYS, _HORIZON, _WEEK = 1000, 14, 7
_SERIES_IN_A_FILE = 500
_JOB = {
    "version": 1,
    "source": {"path": "sales-*.csv"},
    "window": {"length": 56, "stride": 47, "by": "item", "order_by": "date"},
    "features": {"sales": "number"},
    "heads": {"sales": {"type": "regression", "horizon": _HORIZON}},
    "train": {"epochs": 3},
}


def make_series(folder: Path, count: int) -> pd.DataFrame:
    """Returns the days that were held back, each with what last week's value would have guessed."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.yaml").write_text(json.dumps(_JOB))
    dates, held = pd.date_range("2021-01-01", periods=_DAYS + _HORIZON), []
    for first in range(0, count, _SERIES_IN_A_FILE):
        rng, shape = np.random.default_rng(first), (_SERIES_IN_A_FILE, len(dates))
        powers = rng.uniform(0, 6, (_SERIES_IN_A_FILE, 1))
        week = rng.normal(0, 0.2, (_SERIES_IN_A_FILE, _WEEK))[:, dates.day_of_week]
        sales = 10**powers * np.exp(rng.normal(0, 0.01, shape).cumsum(axis=1) + week + rng.normal(0, 0.1, shape))
        is_there = (rng.random(shape) > 0.02) | (np.arange(len(dates)) >= _DAYS - _WEEK)
        last_week = sales[:, _DAYS - _WEEK + (np.arange(len(dates)) - _DAYS) % _WEEK]
        columns = {"item": first + np.arange(_SERIES_IN_A_FILE)[:, None], "date": dates.to_numpy(), "sales": sales}
        columns |= {"power": powers, "last_week": last_week}
        rows = pd.DataFrame({name: np.broadcast_to(values, shape)[is_there] for name, values in columns.items()})
        held.append(rows[rows.date >= dates[_DAYS]])
        if not (path := folder / f"sales-{first}.csv").exists():
            rows[rows.date < dates[_DAYS]].to_csv(
                path, columns=["item", "date", "sales"], index=False, float_format="%.6g"
            )
    return pd.concat(held)


def run(folder: Path, count: int) -> None:
    held, out = make_series(folder, count), folder / "out"
    commands: dict[str, list[str | Path]] = {
        "prepare": [folder / "job.yaml", "--out", out, "--force"],
        "train": [out],
        "forecast": [out, "--output", out / "forecast.parquet"],
    }
    for name, arguments in commands.items():
        found = measure([FULLPASS, name, *arguments])
        print(f"{count:,} series, {name}: {found.seconds:.0f} s, {found.gigabytes:.2f} GB", flush=True)
    forecasts = pd.read_parquet(out / "forecast.parquet").astype({"item": int, "date": held.date.dtype})
    both = held.merge(forecasts, on=["item", "date"], how="left", suffixes=("", "_forecast"))
    for power, own in both.groupby(both.power.astype(int)):
        model, baseline = (
            (own[name] / own.sales - 1).abs().mean(skipna=False) for name in ("sales_forecast", "last_week")
        )
        print(f"  sizes from 1e{power}: off by {model:.1%}, and last week's value by {baseline:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--series", type=int, default=10_000)
    arguments = parser.parse_args()
    print(machine())
    for count in (arguments.series // 4, arguments.series):
        run(arguments.folder / f"{count}-series", count)


if __name__ == "__main__":
    main()
