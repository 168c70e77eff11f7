"""New files and requests are read by the conventions of the training data, and `init` proposes what stays open."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

import etl
import trainer
import transforms
from etl.parsing.conventions import FileKind, trained_conventions
from fullpass import cli
from fullpass.serving.conversion import Conversion
from fullpass.serving.instances import Cells
from fullpass.serving.protocol import RequestError
from tests.support import answers, write
from transforms.artifacts.exports import Export

HEADER = "x;day;rent;town;flag;y\n"
ROW = "1,25;03/04/2024 08:00;5 €;Łódź;True;1\n"
MEANT = {"x": [1.25], "day": ["2024-03-04T08:00"], "rent": [5.0], "town": ["Łódź"], "flag": ["True"]}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Trained on a decimal comma, local times with the month first, and euros."""
    folder, rng = tmp_path_factory.mktemp("new_files"), np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 2, 200).round(2),
            "day": pd.date_range("2024-01-01 08:00", periods=200).strftime("%m/%d/%Y %H:%M"),
            "rent": [f"{amount} €" for amount in rng.integers(1, 9, 200)],
            "town": rng.choice(["Łódź", "Gdańsk"], 200),
            "flag": rng.choice(["True", "False", "TRUE"], 200),
            "y": rng.normal(size=200),
        }
    )
    frame.to_csv(folder / "t.csv", sep=";", decimal=",", index=False)
    features = {"x": "number", "day": "datetime", "rent": "number", "flag": "category"}
    features["cross"] = {"type": "category", "from": ["town", "flag"]}
    features["hashed"] = {"type": "category", "from": "flag", "hash_buckets": 1000}
    source = {"path": folder / "t.csv", "decimal": ","}
    etl.prepare(
        transforms.Job(source=source, features=features, heads={"y": "regression"}, train={"epochs": 1}), folder
    )
    trainer.train(folder)
    return folder


@pytest.fixture(scope="module")
def expected(out):
    """By stock TensorFlow: for `MEANT`, with an x of 1.125, and with other spellings of true."""
    rows = {name: values * 4 for name, values in MEANT.items()}
    rows |= {"x": [1.25, 1.125, 1.25, 1.25], "flag": ["True", "True", "true", "TRUE"]}
    return answers(out / "export/1", rows)["y"].ravel()


@pytest.fixture
def predict(out, tmp_path, capsys):
    def run(content, *flags):
        given, output = write(tmp_path / "new.csv", content), tmp_path / "p.csv"
        code = cli.run(["predict", str(out), str(given), "--output", str(output), *flags])
        return capsys.readouterr().err if code else pd.read_csv(output)

    return run


def test_true_is_one_value_in_vocabularies_crosses_and_hashes(out, expected):
    features = Export(out).manifest["features"]
    assert [features[name]["distinct"] for name in ("flag", "cross", "hashed")] == [2, 4, 2]
    assert expected[2:] == pytest.approx([expected[0]] * 2)


def test_a_value_against_the_training_is_an_error_on_its_own_row(predict, expected):
    odd = [("03/04", "13/01"), ("1,25", "2.5"), ("€", "$"), ("08:00", "08:00-05:00")]
    found = predict(HEADER + "".join(ROW.replace(*each) for each in odd) + ROW * 96)
    assert found["error"].notna().tolist() == [True] * 4 + [False] * 96
    assert found["y"][4:].tolist() == pytest.approx([expected[0]] * 96, rel=1e-5)


def test_many_such_values_stop_each_command_until_the_source_is_stated(out, predict, expected, tmp_path, capsys):
    content = HEADER + ROW.replace("03/04", "04/03") + ROW.replace("03/04", "13/01") * 5
    assert "5 of 6 rows are not written as the training data" in (error := predict(content))
    assert "--source date_order=" in error
    assert predict(content, "--source", "date_order=dmy")["y"][0] == pytest.approx(expected[0], rel=1e-5)
    for command in ("evaluate", "drift"):
        arguments = [command, str(out), str(tmp_path / "new.csv"), "--json"]
        assert (cli.run(arguments), "--source date_order=" in capsys.readouterr().err) == (1, True)
        cli.run([*arguments, "--source", "date_order=dmy"])
        assert json.loads(capsys.readouterr().out)["rejected"] == 0


def test_a_file_with_another_delimiter_is_settled_afresh_or_stops(predict, expected):
    content = (HEADER + ROW.replace("1,25", "1.125")).replace(";", ",")
    assert "could have the day or the month first" in predict(content)
    found = predict(content.replace("03/04/2024", "2024-03-04"))
    assert found["y"][0] == pytest.approx(expected[1], rel=1e-5)


def test_the_encoding_of_a_new_file_can_be_stated(predict, expected):
    assert "--source encoding=" in predict(content := (HEADER + ROW).encode("cp1250"))
    assert predict(content, "--source", "encoding=windows-1250")["y"][0] == pytest.approx(expected[0], rel=1e-5)
    assert "The keys are" in predict(content, "--source", "missing=x")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("day", ["03/04/2024", "13/01/2024", "14/01/2024"], "not a date with the month first"),
        ("day", ["03/04/2024", "2024-03-04T08:00-05:00", None], "it has a time zone"),
        ("x", ["1,250", "2.5", "3.5"], "decimal mark"),
    ],
)
def test_a_request_never_changes_a_convention(out, name, values, message):
    with pytest.raises(RequestError, match=f"instance 1: {name}: .*{message}"):
        Conversion(Export(out)).alone(Cells({key: each * 3 for key, each in MEANT.items()} | {name: values}))


def test_the_export_itself_refuses_a_zone_that_training_never_had(out):
    with pytest.raises(Exception, match="trained on times with no zone"):
        answers(out / "export/1", MEANT | {"day": ["2024-03-04T08:00-05:00"]})


def test_a_manifest_with_no_delimiter_lends_no_decimal_comma_to_commas():
    trained = trained_conventions({"conventions": {"decimal": ","}, "format": "csv", "fields": {}})
    assert [FileKind("csv", delimiter).follows(trained) for delimiter in ";\t,"] == [True, True, False]


def test_init_proposes_what_the_files_leave_open(tmp_path, capsys):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=200)
    frame = pd.DataFrame(
        {
            "town": rng.choice(["Łódź", "Gdańsk", "Białystok"], 200),
            "day": rng.permutation(days.strftime("%y/%m/%d")),
            "born": [f"3/25/{year}" for year in rng.integers(50, 99, 200)],
            "rent": [f"${amount:,.2f}" for amount in rng.uniform(900, 2000, 200)],
            "share": [f"{amount:.1f}%" for amount in rng.uniform(0, 99, 200)],
        }
    )
    path = write(tmp_path / "t.txt", frame.to_string(index=False).encode("cp1250"))
    assert cli.run(["init", str(path), "--predict", "share"]) == 0
    job = yaml.safe_load((printed := capsys.readouterr()).out)
    assert (job["source"]["encoding"], "source.encoding" in printed.err) == ("windows-1250", True)
    assert (job["features"]["day"]["format"], job["features"]["born"]["earliest_year"] < 1950) == ("%y/%m/%d", True)
    assert (job["features"]["rent"], job["heads"]["share"]) == ("number", "regression")
