"""The shared jobs, as written, on real data."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fullpass
import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.reading import probe_source
from fullpass import cli


def run_job(shared, name, out):
    assert cli.run(["run", str(shared / "jobs" / f"{name}.yaml"), "--out", str(out)]) == 0
    return json.loads((out / "model/metrics.json").read_text())["test"]


@pytest.mark.large
def test_census_and_predict_on_its_test_file_with_labels_and_without(shared, tmp_path):
    income = run_job(shared, "census", tmp_path)["income"]
    assert income["accuracy"] >= 0.85
    assert income["auc"] >= 0.90

    labelled = shared / "data/census/adult.test"
    cells, labels = zip(*(line.rsplit(", ", 1) for line in labelled.read_text().splitlines()[1:] if line), strict=True)
    (tmp_path / "bare.data").write_text("\n".join(cells))
    for source in (labelled, tmp_path / "bare.data"):
        assert cli.run(["predict", str(tmp_path), str(source), "--output", str(tmp_path / "p.csv")]) == 0
        right = pd.read_csv(tmp_path / "p.csv")["income"] + "." == list(labels)
        assert right.mean() == pytest.approx(income["accuracy"], abs=1e-12)


@pytest.mark.large
def test_natality(shared, tmp_path):
    metrics = run_job(shared, "natality", tmp_path)
    assert metrics["is_male"]["auc"] >= 0.56
    assert metrics["plurality"]["auc"] >= 0.87


@pytest.mark.large
def test_taxi(shared, tmp_path):
    assert run_job(shared, "taxi", tmp_path)["fare"]["mae"] <= 2.0


@pytest.mark.large
def test_flights_has_the_values_of_pandas_and_predicts_the_training_values(shared, tmp_path):
    assert run_job(shared, "next/flights", tmp_path)["late"]["auc"] >= 0.728
    folder = shared / "data/flights"
    flights, weather = (
        pd.read_csv(folder / name, parse_dates=["time_hour"]) for name in ("flights.csv.zip", "weather.csv")
    )
    found = fullpass.predict(tmp_path, folder / "flights.csv.zip", keep=["weather.temp", "plane_age", "origin_delay"])
    flights["asked"] = flights.time_hour - pd.Timedelta("1h")
    flights["departed"] = flights.time_hour + pd.to_timedelta(flights.minute + flights.dep_delay, "min")
    sides = flights.reset_index().sort_values("asked"), weather.sort_values("time_hour")
    joined = pd.merge_asof(*sides, left_on="asked", right_on="time_hour", by="origin", tolerance=pd.Timedelta("3h"))
    np.testing.assert_allclose(found["weather.temp"], joined.sort_values("index").temp, rtol=1e-15)
    built = flights.tailnum.map(pd.read_csv(folder / "planes.csv").set_index("tailnum").year)
    np.testing.assert_array_equal(found.plane_age, flights.year - built)
    for index, row in flights.sample(300, random_state=0).iterrows():
        is_seen = (flights.origin == row.origin) & flights.departed.between(
            row.asked - pd.Timedelta("3h"), row.asked, "left"
        )
        np.testing.assert_allclose(found.origin_delay[index], flights.dep_delay[is_seen].mean(), rtol=1e-14)
    training = found.origin_delay[flights.dep_time.notna() & (flights.asked < "2013-09-01")]
    stats = json.loads((tmp_path / "data/manifest.json").read_text())["features"]["origin_delay"]
    assert (stats["mean"], stats["missing"]) == (pytest.approx(training.mean(), rel=1e-12), training.isna().sum())


@pytest.mark.large
def test_ratings_has_the_values_of_a_plain_loop(shared, tmp_path):
    assert run_job(shared, "next/ratings", tmp_path)["rating"]["rmse"] <= 0.89
    ratings = pd.read_csv(path := shared / "data/movielens/ratings.csv")
    found = fullpass.predict(tmp_path, path, keep=["user_lately", "user_films", "movie_count"])
    for index, row in ratings.sample(300, random_state=0).iterrows():
        earlier = ratings[ratings.timestamp < row.timestamp].sort_values("timestamp", kind="stable")
        own = earlier[earlier.userId == row.userId]
        np.testing.assert_allclose(found.user_lately[index], own.rating[-10:].mean(), rtol=1e-14)
        assert (
            (found.user_films[index] is None)
            if own.empty
            else list(found.user_films[index]) == own.movieId[-20:].astype(str).tolist()
        )
        assert found.movie_count[index] == (earlier.movieId == row.movieId).sum()


@pytest.mark.large
def test_ett_has_the_papers_windows_and_does_as_well_as_their_linear_models(shared, tmp_path):
    scores = run_job(shared, "next/ett", tmp_path)["readings"]
    assert scores["scaled_mse"] <= 0.375
    assert scores["baseline"]["scaled_mse"] == pytest.approx(0.512, abs=0.001)
    splits = json.loads((tmp_path / "data/manifest.json").read_text())["splits"]
    assert (splits["train"]["examples"], splits["test"]["examples"]) == (8209, 2785)
    found = fullpass.forecast(tmp_path)
    assert (len(found), str(found.date[0]), list(found)[1:3]) == (96, "2018-06-26 20:00:00", ["HUFL", "HULL"])


@pytest.mark.large
def test_the_next_day_of_bikes_has_an_honest_band(shared, tmp_path):
    scores = run_job(shared, "next/bikes-day", tmp_path)["rentals"]
    assert scores["mae"] <= 50
    assert 0.74 <= scores["coverage"] <= 0.86


def test_every_shared_job_finds_its_fields(shared):
    """Training them all takes too long for here; `benchmarks.quality` does that."""
    paths = sorted((shared / "jobs").glob("*.yaml"))
    assert len(paths) >= 17
    for path in paths:
        job = transforms.load_job(path)
        fields = {name: field for name, field in job.needed_fields().items() if name != "speed"}
        files = list_files(job.source)
        converter = probe_source(files, Request(job.source, fields)).open(files[0])
        rows = converter.convert(next(converter.batches()))
        assert (rows.columns.keys(), rows.faults) == (fields.keys(), {}), path.name


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "head", "metric", "least"),
    [
        ("roads", "mask", "mean_iou", 0.42),
        ("entities", "tags", "span_f1", 0.42),
        ("banking-pretrained", "intent", "accuracy", 0.925),
    ],
)
def test_masks_tags_and_a_pretrained_encoder(shared, tmp_path, name, head, metric, least):
    """As a process of its own, which may download its encoder.

    The roads' bound is the target for the mean of three seeds, and a single training may fall just short of it.
    """
    command = [sys.executable, "-m", "fullpass", "run", shared / f"jobs/next/{name}.yaml", "--out", tmp_path]
    subprocess.run(command, check=True)
    assert json.loads((tmp_path / "model/metrics.json").read_text())["test"][head][metric] >= least
