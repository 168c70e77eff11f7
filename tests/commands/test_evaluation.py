import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import etl
import trainer
import transforms
from etl.predict.answering import RowAnswerer
from fullpass import cli
from tests.support import write
from trainer.exporting.exported import ExportedModel


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert cli.run(["evaluate", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def predicted(out, source, folder):
    assert cli.run(["predict", str(out), str(source), "--output", str(folder / "p.parquet")]) == 0
    return pd.read_parquet(folder / "p.parquet")


def by_scikit_learn(rows, answers):
    big, down, shade = rows.big != "", rows.down.notna(), (rows.shade, answers.shade)
    tags = np.array([[tag in cell for tag in "pq"] for cell in rows.tags])
    chances = np.stack(answers.tags_probabilities)
    return {
        "up": {
            "mae": metrics.mean_absolute_error(rows.up, answers.up),
            "rmse": metrics.root_mean_squared_error(rows.up, answers.up),
            "r2": metrics.r2_score(rows.up, answers.up),
        },
        "down": {"mae": metrics.mean_absolute_error(rows.down[down], answers.down[down]), "labelled": down.sum()},
        "is big?": {
            "accuracy": metrics.accuracy_score(rows.big[big], answers["is big?"][big]),
            "auc": metrics.roc_auc_score(rows.big[big] == "yes", answers["is big?_probability"][big]),
        },
        "shade": {"accuracy": metrics.accuracy_score(*shade), "macro_f1": metrics.f1_score(*shade, average="macro")},
        "tags": {
            "auc": metrics.roc_auc_score(tags, chances),
            "micro_f1": metrics.f1_score(tags, chances > 0.5, average="micro"),
        },
    }


def assert_agree(found, rows, answers):
    assert found["examples"] == len(rows)
    for head, expected in by_scikit_learn(rows, answers.loc[rows.index]).items():
        assert {name: found["metrics"][head][name] for name in expected} == pytest.approx(expected, 1e-4)


def test_a_file_is_scored_as_scikit_learn_scores_what_predict_writes(shop, shop_metrics, evaluate, tmp_path):
    rows = shop.frame.assign(region=np.resize(["north", " south ", "", "=1+1"], len(shop.frame)))
    rows = rows.assign(x=rows.x + np.random.default_rng(0).normal(0, 0.5, len(rows)))
    rows.astype({"x": object}).assign(x=[*rows.x[:-1], "oops"]).to_csv(tmp_path / "new.csv", index=False, sep=";")
    answers, rows = predicted(shop.out, tmp_path / "new.csv", tmp_path), rows[:-1]
    moved = shutil.copytree(shop.out / "export/1", tmp_path / "moved")
    found = evaluate(moved, tmp_path / "new.csv", "--by", "region")
    assert_agree(found, rows, answers)
    assert found["rejected"] == 1
    assert [each["value"] for each in found["slices"]] == ["=1+1", "north", "south", "(missing)"]
    for each, value in zip(found["slices"], ["=1+1", "north", " south ", ""], strict=True):
        assert_agree(each, rows[rows.region == value], answers)


def test_a_split_scores_as_in_training_and_its_slices_come_from_the_source(shop, shop_metrics, evaluate, tmp_path):
    found = evaluate(shop.out)
    for head, expected in shop_metrics["test"].items():
        assert pd.Series(found["metrics"][head].pop("baseline")).to_dict() == pytest.approx(
            pd.Series(expected["baseline"]).to_dict(), 1e-5, nan_ok=True
        )
        assert found["metrics"][head] | {"baseline": 0} == pytest.approx(
            expected | {"baseline": 0, "labelled": found["metrics"][head]["labelled"]}, 1e-5
        )
    rows, answers = shop.rows("validation"), predicted(shop.out, shop.out.parent / "shop.csv", tmp_path)
    slices = evaluate(shop.out, "--split", "validation", "--by", "x")["slices"]
    assert (len(slices), sum(each["examples"] for each in slices)) == (10, len(rows))
    for each in slices:
        low, high = map(float, each["value"].strip("[)").split(", "))
        inside = rows[(low <= rows.x) & (rows.x < high)]
        error = np.abs(answers.up[inside.index] - inside.up).mean()
        assert (each["examples"], each["metrics"]["up"]["mae"]) == (len(inside), pytest.approx(error, 1e-4))


def test_with_the_source_gone_a_stored_category_still_slices(shop, shop_metrics, evaluate, tmp_path, capsys):
    out = shutil.copytree(shop.out, tmp_path / "out")
    job = out / "data" / shop.manifest["job"]
    job.write_text(job.read_text().replace("shop.csv", "gone.csv"))
    sizes = {each["value"]: each["examples"] for each in evaluate(out, "--by", "colour")["slices"]}
    assert sizes == shop.rows("test").colour.replace("", "(missing)").value_counts().to_dict()
    assert cli.run(["evaluate", str(out), "--by", "when"]) == 1
    assert "Give a file as INPUT, or choose from 'colour', 'class'" in capsys.readouterr().err


def test_heads_without_labels_are_left_out_and_no_labels_at_all_is_an_error(shop, shop_metrics, tmp_path, capsys):
    inputs = ["id", "x", "Z value", "colour", "class", "items", "when"]
    shop.frame[[*inputs, "shade"]].to_parquet(tmp_path / "some.parquet")
    assert cli.run(["evaluate", str(shop.out), str(tmp_path / "some.parquet")]) == 0
    printed = capsys.readouterr()
    assert "has no labels for 'up', 'down'" in printed.err
    assert "may not be held out" in printed.out
    assert [line.split()[0] for line in printed.out.splitlines()[3:5]] == ["head", "shade"]
    shop.frame[inputs].to_csv(tmp_path / "none.csv", index=False)
    assert cli.run(["evaluate", str(shop.out), str(tmp_path / "none.csv")]) == 1
    assert "use `fullpass predict`" in capsys.readouterr().err
    assert cli.run(["evaluate", str(shop.out), str(tmp_path / "none.csv"), "--by", "color"]) == 1
    assert "no column 'color', which --by needs. Did you mean 'colour'" in capsys.readouterr().err


def test_windows_are_scored_and_sliced_by_step_or_by_their_last_row(evaluate, tmp_path, capsys):
    steps = np.tile(np.arange(43), 6)
    rows = pd.DataFrame({"shop": np.repeat(list("abcdef"), 43), "t": steps, "odd": steps % 2, "x": np.sin(steps / 3)})
    rows = rows.assign(y=2 * rows.x + steps / 50)
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    job = transforms.Job(
        source={"path": tmp_path / "t.csv"},
        window={"length": 4, "by": "shop", "order_by": "t", "remainder": "pad"},
        features={"x": "number"},
        heads={"y": "regression", "last": {"type": "regression", "from": "y", "at": "last"}},
        train={"epochs": 1},
    )
    etl.prepare(job, out := tmp_path / "out")
    trainer.train(out)
    rows.to_csv(tmp_path / "new.csv", index=False)
    errors = predicted(out, tmp_path / "new.csv", tmp_path)[["y", "last"]].sub(rows.y, axis=0).abs()
    even, odd = evaluate(out, tmp_path / "new.csv", "--by", "odd")["slices"]
    for found, chosen in ((even, rows.odd == 0), (odd, rows.odd == 1)):
        assert found["metrics"]["y"]["labelled"] == chosen.sum()
        assert found["metrics"]["y"]["mae"] == pytest.approx(errors.y[chosen].mean(), 1e-4)
    # Only each shop's last, short window ends on an even step.
    assert (even["examples"], odd["examples"]) == (6, 60)
    assert odd["metrics"]["last"]["mae"] == pytest.approx(errors["last"][steps % 4 == 3].mean(), 1e-4)

    for command in ("report", "inspect"):
        assert cli.run([command, str(out)]) == 0
    assert "float32 [batch, 4]" in capsys.readouterr().out
    counted = json.loads(next(out.glob("data/*/profile.json")).read_text())["features.x"]["splits"]
    assert sum(sum(split["histogram"]) for split in counted.values()) == len(rows)


def test_an_export_is_scored_on_the_data_of_its_run_or_on_a_file(shop, shop_metrics, evaluate, tmp_path, capsys):
    expected = pytest.approx(shop_metrics["test"]["up"]["mae"], rel=1e-4)
    assert evaluate(shop.out / "export/1")["metrics"]["up"]["mae"] == expected
    moved = shutil.copytree(shop.out / "export/1", tmp_path / "moved")
    assert evaluate(moved, shop.out)["metrics"]["up"]["mae"] == expected
    assert cli.run(["evaluate", str(moved)]) == 2
    assert "moved INPUT`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        *((f"{name} out/export/1", "the whole run's folder, out.") for name in ("train", "tune", "inspect", "report")),
        ("drift out/data in.csv", "the whole run's folder, out."),
        ("evaluate out/model", "the whole run's folder, out."),
        ("predict out/export in.csv --output p.csv", "the whole run's folder, out."),
        ("compare out/export/2 out/export/1", "The newest is out/export/1."),
        ("inspect models/1", "It is an export"),
        ("predict models in.csv --output p.csv", "such as models/1."),
        ("evaluate outt", "Did you mean 'out'"),
        ("train job.yaml", "It is a file"),
        ("prepare job.yaml --out models/1", "--out models/1 is an export"),
    ],
)
def test_a_wrong_folder_gets_advice_that_works(tmp_path, monkeypatch, capfd, command, advice):
    monkeypatch.chdir(tmp_path)
    for name in (
        "out/data/manifest.json",
        *(f"{each}/1/assets.extra/export.json" for each in ("out/export", "models")),
    ):
        write(tmp_path / name, '{"format_version": 1}')
    write(
        tmp_path / "job.yaml",
        f"version: 1\nsource: {{path: {write(tmp_path / 'in.csv', 'x')}}}\nfeatures: {{x: number}}",
    )
    assert cli.run(command.split())
    assert advice in capfd.readouterr().err


def test_few_rows_are_answered_at_a_time_where_there_are_many_classes(
    shop, shop_metrics, evaluate, tmp_path, monkeypatch
):
    """The limit is lowered to where the shop's outputs are many."""
    for module in ("transforms.artifacts.exports", "etl.predict.answering"):
        monkeypatch.setattr(f"{module}._OUTPUT_VALUES", 600)
    sizes, score, answer = [], ExportedModel.__call__, RowAnswerer.call
    monkeypatch.setattr(ExportedModel, "__call__", lambda self, x: sizes.append(len(x["x"])) or score(self, x))
    monkeypatch.setattr(RowAnswerer, "call", lambda self, rows: sizes.append(len(rows)) or answer(self, rows))
    (rows := shop.rows("test")).to_csv(tmp_path / "in.csv", index=False)
    found = evaluate(shop.out, tmp_path / "in.csv", "--by", "colour")["metrics"]["up"]["mae"]
    assert found == pytest.approx(shop_metrics["test"]["up"]["mae"], rel=1e-4)
    assert found == pytest.approx(
        metrics.mean_absolute_error(rows.up, predicted(shop.out, tmp_path / "in.csv", tmp_path).up), rel=1e-4
    )
    assert (sum(sizes), max(sizes) <= 50) == (2 * len(rows), True)
