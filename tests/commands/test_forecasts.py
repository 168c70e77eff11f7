import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

import fullpass
import trainer
from fullpass import cli
from fullpass.serving.model import Model
from fullpass_common.errors import DataError
from tests.series import daily_sales, plain_forecasts, values_at
from tests.support import Run, answers, cut_small

LENGTH, HORIZON, DAYS, TEST_DAY = 14, 3, 300, 260


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("sales"), daily_sales(shops=7, days=DAYS)
    frame.to_csv(folder / "sales.csv", index=False)
    job = {
        "source": {"path": folder / "sales.csv"},
        "derive": {"weekday": "dayname(date)"},
        "window": {"length": LENGTH, "stride": 1, "by": "shop", "order_by": "date"},
        "features": {
            "sales": "number",
            "promotion": {"type": "category", "known_ahead": True},
            "weekday": {"type": "category", "known_ahead": True},
        },
        "heads": {"sales": {"type": "regression", "horizon": HORIZON, "quantiles": [0.1, 0.9]}},
        "split": {"validation_from": "2024-09-27", "test_from": "2024-11-06"},
        "train": {"epochs": 15},
    }
    fullpass.run(job, folder / "out")
    return Run(folder / "out", json.loads((folder / "out/data/manifest.json").read_text()), frame)


def with_future(frame, promotions=(1, 0, 1)):
    dates = frame.date.max() + pd.to_timedelta([1, 2, 3], "D")
    later = [pd.DataFrame({"shop": shop, "date": dates, "promotion": promotions}) for shop in frame.shop.unique()]
    return pd.concat([frame, *later], ignore_index=True)


def export_inputs(frame, windows):
    """For stock TensorFlow."""

    def texts(column, rows):
        return ["" if row is None else str(column[row]) for row in rows]

    weekday = frame.date.dt.day_name()
    return {
        "sales": [values_at(frame, "sales", rows) for rows, _ in windows],
        **{
            f"{name}{suffix}": [texts(column, window[part]) for window in windows]
            for name, column in (("promotion", frame.promotion), ("weekday", weekday))
            for part, suffix in enumerate(["", "_ahead"])
        },
    }


def test_metrics_and_baselines_equal_numpys_and_small_series_do_as_well_as_large_ones(sales):
    frame = sales.frame
    windows = [(rows, later) for rows, later, day in plain_forecasts(frame, LENGTH, HORIZON) if day >= TEST_DAY]
    found = answers(sales.out / "export/1", export_inputs(frame, windows))
    true = np.array([values_at(frame, "sales", later) for _, later in windows])
    past = pd.DataFrame([values_at(frame, "sales", rows) for rows, _ in windows])
    latest = past.ffill(axis=1).bfill(axis=1)
    last, last_week = latest.to_numpy()[:, -1:], past.fillna(past.shift(7, axis=1)).fillna(latest).to_numpy()[:, -7:-4]
    shops = np.array([frame.shop[next(row for row in rows if row is not None)] for rows, _ in windows])
    training = frame[frame.day < 220].pivot(index="day", columns="shop", values="sales").reindex(range(220))
    stds, changes = (each[shops].to_numpy()[:, None] for each in (training.std(ddof=0), training.diff(7).abs().mean()))

    def figures(predicted):
        errors = np.abs(predicted - true)
        each = {"mae": errors, "scaled_mse": (errors / stds) ** 2, "mase": errors / changes}
        return {name: np.nanmean(values) for name, values in each.items()}

    metrics = json.loads((sales.out / "model/metrics.json").read_text())["test"]["sales"]
    baselines = [figures(last), figures(last_week)]
    for name, value in figures(found["sales"]).items():
        assert metrics[name] == pytest.approx(value, rel=1e-3)
        assert metrics["baseline"][name] == pytest.approx(min(each[name] for each in baselines), rel=1e-4)
    is_known, (low, high) = ~np.isnan(true), np.moveaxis(found["sales_quantiles"], -1, 0)
    assert (low <= found["sales"]).all() and (found["sales"] <= high).all()
    assert metrics["coverage"] == pytest.approx(((low <= true) & (true <= high))[is_known].mean(), abs=0.005)
    losses = [mean_pinball_loss(true[is_known], each[is_known], alpha=q) for each, q in ((low, 0.1), (high, 0.9))]
    assert metrics["pinball"] == pytest.approx(np.mean(losses), rel=1e-3)
    for shop in set(shops):
        errors, repeated = (np.nanmean(np.abs(each - true)[shops == shop]) for each in (found["sales"], last_week))
        assert errors < 0.5 * repeated
    assert 0.795 <= fullpass.evaluate(sales.out, split="validation")["metrics"]["sales"]["coverage"] <= 0.86
    sliced = fullpass.evaluate(sales.out, by="shop")
    assert sliced["metrics"]["sales"]["mase"] == pytest.approx(metrics["mase"], rel=1e-4)
    assert [each["examples"] for each in sliced["slices"]] == [40 - HORIZON + 1] * 7
    assert "A forecast of sales" in (page := (sales.out / "report.html").read_text()) and "Error by step" in page


def test_forecast_predict_serve_and_the_export_agree(sales, tmp_path, monkeypatch):
    cut_small(monkeypatch, 8000)
    monkeypatch.setattr("etl.staging.sorting.STAGED_BYTES", 20_000)
    frame = with_future(sales.frame)
    frame["day"] = (frame.date - frame.date.min()).dt.days
    windows = [(rows, later) for rows, later, day in plain_forecasts(frame, LENGTH, HORIZON) if day == DAYS]
    expected = answers(sales.out / "export/1", inputs := export_inputs(frame, windows))
    frame.sample(frac=1, random_state=0).to_csv(path := tmp_path / "new.csv", index=False)

    assert cli.run(["forecast", str(sales.out), str(path), "--output", str(tmp_path / "f.csv")]) == 0
    found = pd.read_csv(tmp_path / "f.csv").sort_values(["shop", "date"])
    assert list(found) == ["shop", "date", "sales", "sales_q0.1", "sales_q0.9", "error"]
    assert list(found.date[:3]) == ["2024-12-16", "2024-12-17", "2024-12-18"]
    np.testing.assert_allclose(found.sales, expected["sales"].ravel(), rtol=1e-5)
    np.testing.assert_allclose(found["sales_q0.9"], expected["sales_quantiles"][..., 1].ravel(), rtol=1e-5)

    predicted = fullpass.predict(sales.out, path, keep=["shop", "day"]).astype({"day": int}).sort_values("shop")
    np.testing.assert_allclose(predicted[predicted.day == DAYS - 1].sales_2, expected["sales"][:, 2], rtol=1e-5)
    assert len(predicted) == len(frame) and predicted[predicted.day >= DAYS].sales_0.isna().all()

    def served(instance):
        reply = json.loads(model.answer([json.dumps({"instances": [instance]}).encode()])[0].body)
        return reply["predictions"][0]["sales"] if "predictions" in reply else reply["error"]

    model, own = Model(str(sales.out)), frame[(frame.shop == "s3") & (frame.day > 250)].astype({"date": str})
    history = json.loads(own[::-1][["date", "sales", "promotion"]].to_json(orient="columns"))
    history = {name: list(values.values()) for name, values in history.items()}
    np.testing.assert_allclose(served(history), expected["sales"][3], rtol=1e-5)
    apart = {name: values[HORIZON:] for name, values in history.items()}
    assert "'promotion' must be known ahead, and all 3 steps have no row" in served(apart)
    apart |= {f"{name}_ahead": history[name][:HORIZON] for name in ("date", "promotion")}
    np.testing.assert_allclose(served(apart), expected["sales"][3], rtol=1e-5)
    assert len(inputs["sales"]) == 7


def test_a_series_that_cannot_be_continued_says_why_and_the_others_go_on(sales):
    with pytest.raises(DataError, match=r"'promotion' must be known ahead.*the first being 2024-12-16\. Add a row"):
        fullpass.forecast(sales.out)
    frame = with_future(sales.frame).astype({"sales": object})
    frame.loc[frame[(frame.shop == "s1") & frame.sales.notna()].index[-3], "sales"] = "broken"
    is_dropped = ((frame.shop == "s2") & (frame.day < DAYS - 5)) | ((frame.shop == "s3") & (frame.date == "2024-12-17"))
    found = fullpass.forecast(sales.out, frame[~is_dropped].astype({"sales": str}))
    errors = found.groupby("shop").error.first().dropna()
    assert list(errors.index) == ["s1", "s2", "s3"] and found.sales.notna().sum() == 4 * HORIZON
    assert "not a number: 'broken'" in errors.s1 and "needs 14 steps, and there are 5" in errors.s2
    assert "1 of the 3 steps have no row, the first being 2024-12-17" in errors.s3


@pytest.mark.large
def test_init_sees_series_by_entity_and_its_job_forecasts_classes_and_numbers_by_the_calendar(tmp_path, capsys):
    frame = daily_sales(days=120, zone="Europe/Oslo").drop(columns=["day", "promotion"])
    frame["kind"] = np.where(
        frame.date.dt.day_of_week < 5, "work", np.where(frame.date.dt.day_of_week < 6, "shop", "rest")
    )
    frame = frame[frame.date < "2024-03-30"].pipe(
        lambda own: pd.concat([own.assign(date=own.date - pd.DateOffset(weeks=6 * n)) for n in range(4)])
    )
    frame.to_parquet(path := tmp_path / "sales.parquet")
    assert cli.run(["init", str(path), "--predict", "sales"]) == 0
    assert "a series for each 'shop', with a step of 1d in 'date'. To forecast" in capsys.readouterr().err
    job = fullpass.init(path, ["sales", "kind"], horizon=4)
    assert job["window"] == {"length": 28, "stride": 1, "by": "shop", "order_by": "date", "every": "1d"}
    job["features"]["date"]["timezone"] = "Europe/Oslo"
    job["window"]["remainder"] = "pad"
    fullpass.run(job | {"train": {"epochs": 2}}, tmp_path / "out")
    assert "Epoch 2: loss" in capsys.readouterr().err
    found = fullpass.forecast(
        tmp_path / "out", pd.concat([frame, frame[frame.shop == "s1"].nlargest(9, "date").assign(shop="new")])
    )
    assert found.error.isna().all() and len(found) == 4 * 4
    own = found[found.shop == "s2"]
    assert list(own.date) == list(pd.date_range("2024-03-30", periods=4, tz="Europe/Oslo"))
    assert list(own.kind) == ["shop", "rest", "work", "work"]
    assert len(fullpass.predict(tmp_path / "out", split="test").filter(regex="^sales_label").columns) == 4


def test_a_repeated_row_shifts_nothing_and_three_windows_are_answered_as_one_by_one(sales):
    frame = with_future(sales.frame)
    repeated = pd.concat([frame, sales.frame[sales.frame.day >= DAYS - 1]])
    np.testing.assert_allclose(*(fullpass.forecast(sales.out, each).sales for each in (frame, repeated)), rtol=1e-6)
    model, (inputs, *_) = trainer.load_model(sales.out), next(iter(trainer.load_dataset(sales.out, "test", 3)))
    alone = [model({name: inputs[name][row : row + 1] for name in model.input})["sales"][0] for row in range(3)]
    np.testing.assert_allclose(model({name: inputs[name] for name in model.input})["sales"], alone, rtol=1e-4)


@pytest.mark.large
def test_init_makes_hours_of_a_date_and_an_hour_and_a_derived_label_is_observed_by_its_column(tmp_path):
    times = pd.date_range("2024-01-01", periods=24 * 30, freq="h")
    load = pd.Series(10 + np.sin(times.hour / 24 * 2 * np.pi) + np.arange(len(times)) / 1000)
    frame = pd.DataFrame({"day": times.date, "hr": times.hour, "load": load.mask(times >= "2024-01-30")})
    frame.to_csv(path := tmp_path / "load.csv", index=False)
    job = fullpass.init(path, "load", horizon=30)
    assert (job["window"]["every"], job["window"]["order_by"], "by" in job["window"]) == ("1h", "time", False)
    job["derive"]["filled"] = "coalesce(load, 0)"
    job["features"] = {"filled": "number", "time": job["features"]["time"]}
    job |= {"heads": {"filled": job["heads"]["load"]}, "where": "load is not null", "train": {"epochs": 1}}
    fullpass.run(job, tmp_path / "out")
    found = fullpass.forecast(tmp_path / "out")
    assert list(found.time) == list(pd.date_range("2024-01-30", periods=30, freq="h"))
    np.testing.assert_allclose(found.filled, 10.7 + np.sin(found.time.dt.hour / 24 * 2 * np.pi), atol=0.1)
