"""Each input is made with known kinds of columns, and the job that `init` writes is read back with PyYAML."""

import dataclasses
import gzip
import io
import itertools
import json
import re
import struct
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.formats.tfrecord import masked_crc
from etl.read.reading import probe_source
from fullpass import cli
from fullpass.job_init import opening, sampling
from tests.editor import as_an_editor_reads, schema_faults
from tests.support import read, write

ROWS = 300


@dataclasses.dataclass
class Written:
    text: str
    messages: str

    def __getitem__(self, key):
        return as_an_editor_reads(self.text)[key]

    @property
    def left_out(self):
        """The reasons, by name."""
        lines = re.findall(r"(?m)^  # (.*?)  # (.*)$", self.text)
        return {next(iter(as_an_editor_reads(line))): reason for line, reason in lines}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def init(capfd):
    def run(*arguments):
        code = cli.run(["init", *map(str, arguments)])
        printed = capfd.readouterr()
        assert code == 0, printed.err
        assert schema_faults(printed.out) == []
        assert all(line.isprintable() for line in (printed.out + printed.err).split("\n"))
        transforms.load_job(write(Path("all.yaml"), re.sub(r"(?m)^  # (?!Not usable)", "  ", printed.out)))
        write(Path("job.yaml"), printed.out)
        return Written(printed.out, printed.err)

    return run


def rows_read():
    """By the job that `init` wrote: how many are kept, and how many rejected."""
    job = transforms.load_job("job.yaml")
    reading = probe_source(files := list_files(job.source), Request(job.source, job.needed_fields()))
    batches = [converter.convert(rows) for converter in map(reading.open, files) for rows in converter.batches()]
    rejected = sum(len(rows.faults) for rows in batches)
    return sum(map(len, batches)) - rejected, rejected


def shop(rng, rows=ROWS):
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "size": rng.normal(50, 9, rows).round(2),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D")).astype(str),
            "price": rng.normal(20, 3, rows).round(2),
        }
    )


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(tag, content):
    return bytes([tag << 3 | 2]) + varint(len(content)) + content


def as_feature(value):
    values = value if isinstance(value, list) else [value]
    if isinstance(values[0], float):
        return message(2, message(1, np.array(values, "<f4").tobytes()))
    if isinstance(values[0], int):
        return message(3, message(1, b"".join(map(varint, values))))
    return message(1, b"".join(message(1, each.encode() if isinstance(each, str) else each) for each in values))


def write_records(path, rows):
    """Examples in protobuf's wire format, which spares these tests the import of TensorFlow."""
    with open(path, "wb") as file:
        for row in rows:
            entries = (message(1, key.encode()) + message(2, as_feature(value)) for key, value in row.items())
            record = message(1, b"".join(message(1, entry) for entry in entries))
            length = struct.pack("<Q", len(record))
            file.write(length + struct.pack("<I", masked_crc(length)) + record + struct.pack("<I", masked_crc(record)))


def write_workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["sales"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Sales", index=False, startrow=2)
        book.sheets["Sales"]["A1"] = "Sales in 2024"


def as_records(frame):
    return frame.to_records(index=False, column_dtypes={"colour": "S5", "day": "S10"})


def write_arrays(path, **arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)


def picture(height=40, width=60, mode="RGB", format_="PNG"):
    Image.new(mode, (width, height)).save(buffer := io.BytesIO(), format_)
    return buffer.getvalue()


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "t.dat": lambda frame, path: frame.to_csv(path, index=False, sep="|"),
    "titled.csv": lambda frame, path: write(
        Path(path), "Sales;;;;\n;;;;\n" + frame.to_csv(index=False, sep=";", decimal=",")
    ),
    "t.xlsx": write_workbook,
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "t.parquet": lambda frame, path: frame.astype({"day": "datetime64[ms]", "colour": "category"}).to_parquet(path),
    "t.feather": lambda frame, path: frame.to_feather(path),
    "t.tfrecord": lambda frame, path: write_records(path, frame.to_dict("records")),
    "part-00000": lambda frame, path: write_records(path, frame.to_dict("records")),
    "t.npy": lambda frame, path: np.save(path, as_records(frame)),
    "t.h5": lambda frame, path: write_arrays(path, table=as_records(frame)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_gives_one_job_in_every_format(init, rng, name):
    WRITERS[name](shop(rng), name)
    job = init(name, "--predict", "price")
    assert job["features"] == {"size": "number", "colour": "category", "day": "datetime"}
    assert job["heads"] == {"price": "regression"}
    assert job.left_out == {"id": "it counts the rows"}
    assert rows_read() == (ROWS, 0)


def test_kinds_of_features(init, rng):
    words = "the cat sat on a mat and saw some dog run by".split()  # noqa: SIM905
    seconds = rng.integers(1_600_000_000, 1_700_000_000, ROWS)
    moments = pd.to_datetime(seconds, unit="s")
    amount = rng.normal(50, 9, ROWS).round(1)
    columns = {
        "income": (rng.lognormal(10, 1.5, ROWS), {"type": "number", "scale": "log"}),
        "season": (rng.integers(1, 5, ROWS), "category"),
        "bedrooms": (rng.integers(1, 5, ROWS), "number"),
        "storeCode": (rng.choice([104, 310, 977], ROWS), "category"),
        "agent": (rng.choice(["007", "008", "12"], ROWS), "category"),
        "grade": (rng.choice(["1", "2", "3+"], ROWS), "category"),
        "created": (seconds * 1000, {"type": "datetime", "unit": "ms"}),
        "compact": (moments.strftime("%Y%m%d"), "datetime"),
        "american": (moments.strftime("%m/%d/%Y"), "datetime"),
        "doubtful": (
            moments.strftime("0%w/03/%Y").str.replace("00/", "07/"),
            {"type": "datetime", "format": "%d/%m/%Y"},
        ),
        "clock": (moments.strftime("%H:%M"), {"type": "datetime", "format": "%H:%M"}),
        "tags": (
            ["|".join(rng.choice(list("abcde"), rng.integers(1, 4))) for _ in range(ROWS)],
            {"type": "category", "separator": "|"},
        ),
        "printed": ([str(list("abcde"[: rng.integers(1, 5)])) for _ in range(ROWS)], "text"),
        "town": (rng.choice(["Bath, UK", "Cork, IE", "Paris"], ROWS), "category"),
        "review": ([" ".join(rng.choice(words, 7)) for _ in range(ROWS)], "text"),
        "dashed": (np.where(rng.random(ROWS) < 0.2, "-", amount), "number"),
        "asked": (np.where(rng.random(ROWS) < 0.2, "ask", amount), {"type": "number", "replace": {"ask": ""}}),
        "coded": (np.where(rng.random(ROWS) < 0.2, -999, amount), {"type": "number", "replace": {"-999": ""}}),
        "job": (rng.choice(["cook", "vet", "?"], ROWS), "category"),
        "continent": (rng.choice(["EU", "NA", "AS"], ROWS), "category"),
    }
    pd.DataFrame({name: own for name, (own, _) in columns.items()} | {"y": rng.random(ROWS)}).to_csv(
        "t.csv", index=False
    )
    job = init("t.csv", "--predict", "y")
    assert job["features"] == {name: feature for name, (_, feature) in columns.items()}
    assert job["source"]["missing"] == ["-", "?"]
    assert rows_read() == (ROWS, 0)


def test_kinds_of_heads(init, rng):
    columns = {
        "churn": (rng.choice(["yes", "no", "NA"], ROWS), "binary"),
        "spam": (rng.choice(["ham", "ham", "ham", "junk"], ROWS), {"type": "binary", "positive": "junk"}),
        "digit": (rng.integers(0, 10, ROWS), "multiclass"),
        "pet": (
            rng.choice(["cat", "dog", "fish", "Cat."], ROWS, p=[0.4, 0.3, 0.25, 0.05]),
            {"type": "multiclass", "replace": {"Cat.": "cat"}},
        ),
        "topics": (
            [";".join(rng.choice(list("abcd"), rng.integers(1, 3), False)) for _ in range(ROWS)],
            {"type": "multilabel", "separator": ";"},
        ),
        "calls": (rng.poisson(20, ROWS), "regression"),
        "fare": (np.append(rng.normal(10, 2, ROWS - 2), [700, 900]), {"type": "regression", "loss": "mae"}),
        "claim": (rng.lognormal(0, 1, ROWS) * (rng.random(ROWS) < 0.1), "regression"),
        "wealth": (rng.lognormal(10, 2, ROWS), {"type": "regression", "scale": "log"}),
    }
    pd.DataFrame({name: own for name, (own, _) in columns.items()} | {"x": rng.random(ROWS)}).to_csv(
        "t.csv", index=False
    )
    job = init("t.csv", "--predict", ",".join(columns))
    assert job["heads"] == {name: head for name, (_, head) in columns.items()}
    assert job["source"]["missing"] == ["NA"]


def test_what_is_left_out_says_why(init, rng):
    members, guests, size = rng.poisson(90, ROWS), rng.poisson(30, ROWS), rng.normal(0, 1, ROWS)
    frame = pd.DataFrame(
        {
            "ticket": rng.permutation(ROWS) + 5000,
            "uuid": [rng.bytes(8).hex() for _ in range(ROWS)],
            "shop": "north",
            "blank": None,
            "cost": [f"{cents / 100:.2f} kg" for cents in rng.integers(100, 9000, ROWS)],
            "members": members,
            "guests": guests,
            "total": members + guests,
            "taxed": np.sqrt(members + guests),
            "size": size,
            "near": members + guests + rng.normal(0, 5, ROWS),
            "sold": (sold := rng.choice(["yes", "no"], ROWS)),
            "receipt": np.where(sold == "yes", rng.choice(["paper", "mail"], ROWS), "none"),
        }
    )
    frame.to_csv("t.csv")
    job = init("t.csv", "--predict", "total,sold")
    assert list(job["features"]) == ["size", "near"]
    reasons = {
        **{"ticket": "names rows", "uuid": "names rows", "shop": "every row has 'north'", "blank": "empty"},
        **{
            "cost": "unit",
            "members": "sum of",
            "guests": "sum of",
            "taxed": "gives 'total'",
            "receipt": "gives 'sold'",
        },
    }
    assert {name: reasons[name] in reason for name, reason in job.left_out.items()} == dict.fromkeys(reasons, True)
    assert "# Not usable: column 1, since it has no name" in job.text


def test_columns_that_give_the_label_away_stay_where_there_are_no_others(init, rng):
    a, b = rng.random((2, ROWS))
    pd.DataFrame({"a": a, "b": b, "y": 2 * a - b}).to_csv("t.csv", index=False)
    assert list(init("t.csv", "--predict", "y")["features"]) == ["a", "b"]
    pd.DataFrame({"step": range(ROWS), "y": np.sqrt(range(ROWS))}).to_csv("t.csv", index=False)
    assert list(init("t.csv", "--predict", "y")["features"]) == ["step"]


@pytest.mark.parametrize(
    ("column", "spelling", "visits", "label"),
    [
        ("patient_id", "P{}", 6, "ill"),
        ("patient_id", "{}", 2, "ill"),
        ("mrn", "{}", 6, "ill"),
        ("subject", "{}", 3, "weight"),
        ("record_id", "r{}", 30, "often_ill"),
    ],
)
def test_an_id_whose_rows_share_their_label_splits_the_rows(init, rng, column, spelling, visits, label):
    who = rng.permutation(np.arange(1200) // visits)
    labels = {"ill": rng.integers(0, 2, 1200)[who], "weight": rng.normal(70, 9, 1200)[who].round(1)}
    labels["often_ill"] = labels["ill"] ^ (rng.random(1200) < 0.03)
    ids = [spelling.format(each) for each in rng.permutation(90_000)[who] + 10_000]
    pd.DataFrame({column: ids, "pulse": rng.normal(size=1200), label: labels[label]}).to_csv("visits.csv", index=False)
    job = init("visits.csv", "--predict", label)
    assert (job["split"], list(job["features"])) == ({"by": column}, ["pulse"])


def test_no_split_by_a_name_for_the_label_an_amount_behind_it_or_an_id_that_says_little(init, rng):
    age, kind, user = rng.integers(1, 90, 1200), rng.integers(0, 30, 1200), rng.integers(0, 100, 1200)
    columns = {"x": rng.normal(size=1200), "years": age, "kind_name": [f"k{each}" for each in kind], "user_id": user}
    labels = {"adult": age >= 18, "kind": kind, "stars": rng.normal(size=100)[user] + rng.normal(size=1200)}
    pd.DataFrame(columns | labels | {"months": age * 12.0}).to_csv("people.csv", index=False)
    job = init("people.csv", "--predict", "adult,kind,stars,months")
    assert "split:" not in job.text
    assert {"years", "kind_name"} <= job.left_out.keys()


def test_users_text_stays_text(init, rng):
    names = ["no", "007", "null", "a: b", "a #b", 'it\'s "x"', "two\nlines", "\x1b[2Jx", "- x", "a\\n", "x:\xa0y"]
    names += ["a\u2028b", "größe", "*x", "1e3", "~", "{x}"]
    frame = pd.DataFrame({name: rng.random(ROWS) for name in [*names, "<<", "x" * 2000, "no_missing"]})
    frame["same\nfeatures: {}"] = "#\n\x07: evil"
    frame["a,b"] = rng.choice(["null\x1b", "off", "off"], ROWS)
    frame.to_json("#t: 1.jsonl", orient="records", lines=True)
    job = init("#t: 1.jsonl", "--predict", "a,b")
    assert list(job["features"])[: len(names)] == names
    assert list(job.left_out) == ["same\nfeatures: {}"]
    loaded = transforms.load_job("job.yaml")
    assert [feature.sources[0] for feature in loaded.features.values()] == list(frame)[:-2]
    assert loaded.heads["a,b"].positive == "null\x1b"
    assert rows_read() == (ROWS, 0)


def test_a_table_with_no_header_has_numbered_columns(init, rng):
    shop(rng).to_csv("t.csv", index=False, header=False)
    job = init("t.csv", "--predict", "5")
    assert job["features"] == {"column_2": "number", "column_3": "category", "column_4": "datetime"}
    assert rows_read() == (ROWS, 0)
    assert init("t.csv", "--predict", "e", "--source", "columns=a,b,c,d,e")["heads"] == {"e": "regression"}


def test_a_matrix_saved_as_text_has_no_codes(init, rng):
    np.savetxt("t.txt", rng.integers(0, 9, (ROWS, 20)))
    job = init("t.txt", "--predict", "20")
    assert (list(job["features"].values()), job["heads"]) == (["number"] * 19, {"column_20": "multiclass"})
    assert rows_read() == (ROWS, 0)


@pytest.mark.parametrize(("header", "label"), [("0,1,2", "2"), ("2019,2020,2021", "2021"), ("a,a,b", "b")])
def test_a_header_of_numbers_or_with_a_name_twice_is_a_header(init, rng, header, label):
    np.savetxt("t.csv", rng.random((ROWS, 3)), delimiter=",", header=header, comments="")
    assert len(init("t.csv", "--predict", label)["features"]) == 2
    assert rows_read() == (ROWS, 0)


def test_a_header_that_comes_again_is_a_header(init, rng):
    write(Path("t.csv"), shop(rng).to_csv(index=False) * 2)
    assert init("t.csv", "--predict", "price")["source"] == {"path": "t.csv"}


def test_doubts_and_unreadable_rows_are_stated(init, rng):
    rows = [f'"{rng.integers(1, 9)},{rng.integers(100, 999)}",{rng.random():.0f}\n' for _ in range(190)]
    write(Path("t.csv"), "x,y\n" + "".join(rows) + "1,2,3\n" * 10)
    job = init("t.csv", "--predict", "y")
    assert job["source"] == {"path": "t.csv", "decimal": ".", "max_rejected": 0.1}
    assert "5.0% of the sampled rows cannot be read (it has 3 cells, not 2)" in job.messages
    assert rows_read() == (190, 10)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "t.tfrecord", "t.npy", "t.parquet", "many"])
def test_the_sample_reaches_the_end_of_a_sorted_input(init, rng, monkeypatch, name):
    monkeypatch.setattr(opening, "BATCH_BYTES", 2**11)
    monkeypatch.setattr(sampling, "BYTES_READ", 2**14)
    monkeypatch.setattr(sampling, "MOST_ROWS", 150)
    frame = shop(rng, rows := 1500).assign(kind=np.repeat([0, 1, 2], [800, 697, 3]))
    frame["size"] = np.where(np.arange(rows) < 1100, rng.integers(0, 9, rows), rng.choice(list("abcdefg"), rows))
    if name == "many":
        for start in range(0, rows, 100):
            write(Path(f"many/{start:04}.csv"), frame[start : start + 100].to_csv(index=False))
    elif name == "t.parquet":
        frame.to_parquet(name, row_group_size=50)
    elif name == "t.npy":
        np.save(name, np.array(frame[["size", "kind"]].to_records(index=False), [("size", "U1"), ("kind", int)]))
    else:
        WRITERS[name](frame.assign(colour=frame["colour"] + "\n1,2\n"), name)
    job = init(name, "--predict", "kind")
    assert (job["features"]["size"], job["heads"]["kind"]) == ("category", "multiclass")
    assert "max_rejected" not in job["source"]


def test_files_named_for_splits_become_splits(init, rng):
    for name in ("train-1", "train-2", "train-3", "dev", "sample_submission"):
        write(Path(f"d/{name}.csv"), shop(rng).to_csv(index=False))
    write(Path("d/test.csv"), shop(rng).drop(columns="price").to_csv(index=False))
    write(Path("d/README.txt"), "Sales")
    job = init("d", "--predict", "price")
    assert job["source"]["path"] == {"train": "d/train-*.csv", "validation": "d/dev.csv"}
    assert "leaves out 3 files of the input: 'README.txt', 'sample_submission.csv', 'test.csv'" in job.messages


def test_folders_of_images(init):
    for split in ("train", "val"):
        for folder in ("pets/cat", "pets/dog", "train"):
            write(Path(f"d/{split}/{folder}/1.png"), picture(100, 200))
            write(Path(f"d/{split}/{folder}/2.JPG"), picture(100, 200, format_="JPEG"))
    for stray in ("LICENSE", "train/cover.png", "train/pets/cat/notes.txt", "test/1.png"):
        write(Path(f"d/{stray}"), picture())
    job = init("d", "--predict", "thing")
    assert job["features"] == {"content": {"type": "image", "size": [32, 64], "augment": ["flip", "crop"]}}
    assert (job["source"]["pattern"], job["heads"]) == ("{thing}/*", {"thing": "multiclass"})
    assert list(job["source"]["path"]) == ["train", "validation"]
    assert rows_read() == (12, 0)


def test_folders_of_several_levels_and_a_class_named_train(init):
    for folder in ("road/car", "road/bus", "rail/train", "rail/tram"):
        for number in range(2):
            write(Path(f"d/{folder}/images/{number}.png"), picture(28, 28, "L"))
    job = init("d", "--predict", "way,vehicle")
    assert job["source"] == {"path": "d/*/*/images/*.png", "pattern": "{way}/{vehicle}/*/*"}
    assert job["features"]["content"] == {"type": "image", "size": [28, 28], "channels": 1}


def test_sounds_named_by_a_pattern_as_a_shell_lists_them(init, rng):
    Path("d").mkdir()
    for take in range(9):
        soundfile.write(f"d/{take % 3}_{take}.wav", rng.normal(0, 0.1, 60_000), 44_100)
    job = init(*Path("d").iterdir(), "--predict", "digit", "--pattern", "{digit}_{take}.wav")
    assert job["source"]["path"] == "d/*.wav"
    assert job["features"] == {"content": {"type": "audio", "rate": 16_000, "seconds": 1.5}}
    assert list(job.left_out) == ["take"]


def test_lines_of_text_in_folders(init, rng):
    for mood in ("good", "bad"):
        lines = (" ".join(rng.choice(["so", "very,", mood, "a", "film"], 8)) for _ in range(50))
        write(Path(f"d/{mood}/all.txt"), "\n".join(lines))
    assert init("d", "--predict", "mood")["features"] == {"line": "text"}
    assert rows_read() == (100, 0)


def test_documents_in_folders_for_each_split(init):
    for split, mood, number in itertools.product(("train", "test"), ("good", "bad"), range(12)):
        write(Path(f"d/{split}/{mood}/{number}.txt"), f'"So {mood}, a film\nof {number} parts' if number else b"\0\1")
    source = init("d", "--predict", "mood")["source"]
    assert (source["format"], set(source["path"])) == ("files", {"train", "test"})


def test_many_small_text_files_are_one_text_each_in_any_encoding(init, rng):
    texts = {}
    for number, encoding in enumerate(["utf-8", "utf-8-sig", "utf-16", "utf-16"] * 6):
        words = rng.choice(["so", "very,", "café", "a", "film"], (3, 5))
        texts[path := f"d/{'good' if number % 2 else 'bad'}/{number}.txt"] = "\n".join(map(" ".join, words))
        write(Path(path), texts[path].encode(encoding))
    job = init("d", "--predict", "mood")
    assert (job["source"]["format"], job["features"]) == ("files", {"content": "text"})
    write(Path("d/good/z.txt"), b"cut\0\0\0\0")
    table = read("d/*/*.txt", {"content": "text"}, format="files")
    assert table.values["content"] == list(texts.values())[::2] + list(texts.values())[1::2]
    assert "not valid text" in table.faults[1].reason


def test_a_table_that_lists_files(init, rng):
    for row in range(12):
        write(Path(f"d/{row}.png"), picture())
        soundfile.write(f"d/{row}.flac", rng.normal(0, 0.1, 4000), 8000)
        np.save(f"d/{row}.npy", rng.random((row + 2, 3)))
        write_arrays(f"d/{row}.h5", big=rng.random((4, 4)), small=[1])
    paths = {ending: [f"{row}.{ending}" for row in range(12)] for ending in ("png", "flac", "npy", "h5", "jpg")}
    pd.DataFrame(paths | {"label": [0, 1] * 6}).to_csv("d/list.csv", index=False)
    job = init("d", "--predict", "label")
    assert job["features"] == {
        "png": {"type": "image", "size": [40, 60], "augment": ["flip", "crop"]},
        "flac": {"type": "audio", "rate": 8000, "seconds": 0.5},
        "npy": {"type": "tensor", "shape": [None, 3]},
        "h5": {"type": "tensor", "key": "big"},
    }
    assert "there is no file '0.jpg'" in job.left_out["jpg"]
    assert rows_read() == (12, 0)


def test_records_with_images_bare_bytes_and_lists(init, rng):
    def row(number):
        ramp = np.add.outer(np.arange(16), np.arange(16))[..., None] + rng.integers(0, 200, 3)
        return {
            "encoded": picture(20, 20),
            "last": ramp.astype(np.uint8).tobytes(),
            "first": ramp.astype(np.uint8).transpose(2, 0, 1).tobytes(),
            "floats": rng.random(12, np.float32).tobytes(),
            "vector": rng.random(5).tolist(),
            "items": rng.integers(0, 50, number % 4 + 1).tolist(),
            "words": ["a,b", "c"][: number % 2 + 1],
            "hot": np.eye(3, dtype=int)[number % 3].tolist(),
            "tags": ["x", "y", "z"][: number % 3 + 1],
        }

    write_records("t.tfrecord", map(row, range(24)))
    job = init("t.tfrecord", "--predict", "hot,tags")
    assert job["features"] == {
        "encoded": {"type": "image", "size": [20, 20]},
        "last": {"type": "image", "size": [16, 16], "raw": {"shape": [16, 16, 3]}},
        "first": {"type": "image", "size": [16, 16], "raw": {"shape": [3, 16, 16], "layout": "chw"}},
        "floats": {"type": "tensor", "dtype": "float32"},
        "vector": "tensor",
        "items": {"type": "category", "separator": ","},
        "words": {"type": "category", "separator": "|"},
    }
    assert job["heads"] == {"hot": "multiclass", "tags": "multilabel"}
    assert rows_read() == (24, 0)


def test_values_that_no_feature_takes_are_named(init, rng):
    table = pa.table({"x": rng.random(20), "inner": [{"a": 1}] * 20, "y": rng.random(20)})
    pairs = pa.array([[("a", 1)]] * 20, pa.map_(pa.string(), pa.int8()))
    pq.write_table(table.append_column("pairs", pairs), "t.parquet")
    write(Path("t.jsonl"), "\n".join(map(json.dumps, table.to_pylist())))
    for name in ("t.parquet", "t.jsonl"):
        job = init(name, "--predict", "y")
        assert (job.left_out["inner.a"], "# Not usable: pairs" in job.text) == (
            "every row has '1'",
            name == "t.parquet",
        )
        assert rows_read() == (20, 0)


def test_a_label_cut_from_a_matrix_is_in_no_feature(init, rng):
    np.save("wide.npy", rng.random((50, 40)))
    job = init("wide.npy", "--predict", "data[:, 4],data[:, -2:]")
    assert [job["source"]["fields"][name] for name in job["features"]] == ["data[:, 0:4]", "data[:, 5:38]"]
    np.save("narrow.npy", np.column_stack([np.arange(50), rng.random((50, 2))]))
    job = init("narrow.npy", "--predict", "data[:, 2]")
    assert (job["features"], list(job.left_out)) == ({"data_1": "number"}, ["data_0"])


def test_a_bare_dump_takes_its_layout_from_flags(init, rng):
    rng.random((50, 3), np.float32).tofile("m.f32")
    job = init("m.f32", "--predict", "data[:, 2]", "--source", "dtype=float32", "--source", "width=3")
    assert (job["source"]["width"], rows_read()) == (3, (50, 0))


def test_arrays_in_files_of_their_own_are_zipped(init, rng):
    Path("d").mkdir()
    for split, rows in (("train", 30), ("test", 10)):
        np.save(f"d/x_{split}.npy", rng.integers(0, 256, (rows, 12, 12), np.uint8))
        np.save(f"d/y_{split}.npy", np.arange(rows) % 3)
    job = init("d", "--predict", "y")
    assert job["source"][1] == {"path": {"train": "d/y_train.npy", "test": "d/y_test.npy"}, "fields": {"y": "data"}}
    assert job["features"] == {"x": {"type": "image", "size": [12, 12], "channels": 1}}
    assert rows_read() == (40, 0)
    np.savez("all.npz", **{path.stem: np.load(path) for path in Path("d").iterdir()})
    assert list(init("all.npz", "--predict", "y_train")["features"]) == ["x_train"]


@pytest.mark.parametrize("labels", [["inside"], ["kind", "--pattern", "{kind}-*.h5"], ["folder"]])
def test_one_example_in_each_file(init, rng, labels):
    for number in range(9):
        write_arrays(f"d/{number % 2}/{number % 3}-{number}.h5", steps=rng.random((number + 2, 4)), inside=number % 2)
    job = init("d", "--predict", *labels)
    assert (job["source"]["example"], job["features"]["steps"]) == ("file", {"type": "tensor", "shape": [None, 4]})
    assert rows_read() == (9, 0)


def test_output_has_relative_paths_and_replaces_nothing_unasked(tmp_path, rng, capfd):
    write(tmp_path / "data/t.csv", shop(rng).to_csv(index=False))
    command = ["init", str(tmp_path / "data/t.csv"), "--output", "my jobs/job.yaml", "--predict"]
    assert cli.run([*command, "price"]) == cli.run([*command, "price"]) == 0
    printed = capfd.readouterr()
    assert (printed.out, printed.err.splitlines()[-1]) == ("", "Next: fullpass run 'my jobs/job.yaml' --out out")
    assert "path: ../data/t.csv\n" in (first := Path("my jobs/job.yaml").read_text())
    assert (cli.run([*command, "size"]), Path("my jobs/job.yaml").read_text()) == (2, first)
    assert "add --force" in capfd.readouterr().err
    assert cli.run([*command, "size", "--force"]) == 0
    assert list(transforms.load_job("my jobs/job.yaml").heads) == ["size"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("t.csv", 2, "what to predict"),
        ("t.csv --predict prize", 2, "t.csv has no 'prize'. Did you mean 'price'?"),
        ("t.cvs --predict price", 1, "no such file. Did you mean 't.csv'?"),
        ("t.csv --predict name", 1, "'name' cannot be a label"),
        ("t.csv --predict shop", 1, "every sampled row has 'north'"),
        ("t.csv --predict price,size,colour,day,id --source delimeter=;", 2, "nearest valid one is 'delimiter'"),
        ("t.csv --predict a --pattern {a}.wav", 1, "does not end as source.pattern"),
        ("bare.csv --predict price", 2, "It has no header. Give a column's number, 1 to 2"),
        ("bare.csv --predict 2", 1, "has nothing to predict 'column_2' from"),
        ("empty.csv --predict price", 1, "has no rows"),
        ("header.csv --predict price", 1, "has no rows"),
        ("1.png --predict kind", 2, "--pattern takes a label"),
        ("m.npy --predict y", 2, "such as 'data[:, -1]'"),
        ("m.npy --predict data[:,7]", 1, "whose shape is [5, 3]"),
        ("m.f32 --predict y", 2, "--source dtype=VALUE"),
        ("noise.gz --predict y", 1, "--source format=VALUE"),
        ("t.csv other.csv --predict price", 1, "only files with the same columns"),
    ],
)
def test_errors(rng, capfd, arguments, code, message):
    shop(rng).assign(name=[f"n{row}" for row in range(ROWS)], shop="north").to_csv("t.csv", index=False)
    np.save("m.npy", rng.random((5, 3)))
    files = {"bare.csv": "1,2\n1,3\n1,3\n", "empty.csv": "", "header.csv": "x,price\n", "1.png": picture()}
    files["other.csv"] = "x,price\n1,2\n"
    for name, content in (files | {"m.f32": bytes(16), "noise.gz": gzip.compress(bytes(99))}).items():
        write(Path(name), content)
    assert cli.run(["init", *arguments.split()]) == code
    printed = capfd.readouterr()
    assert message in printed.err
    assert (printed.out, "Traceback" in printed.err) == ("", False)


@pytest.mark.large
@pytest.mark.parametrize(
    ("path", "label", "pattern", "epochs"),
    [
        ("taxi/trips.csv", "fare", None, None),
        ("bikes/hour.csv", "cnt", None, None),
        ("penguins/penguins.csv", "species", None, None),
        ("penguins/penguins_raw.csv", "Species", None, None),
        ("banking77", "category", None, 5),
        ("groceries", "product", None, 8),
        ("groceries/derived/photos.tfrecord", "product", None, 8),
        ("spoken_digits/recordings", "digit", "{digit}_{speaker}_{take}.wav", 4),
        ("spoken_digits/spectrograms", "digit", "{digit}_{speaker}_{take}.h5", 8),
    ],
)
def test_on_real_data_the_job_runs_and_beats_its_baseline(init, shared, path, label, pattern, epochs):
    job = init(shared / "data" / path, "--predict", label, *(["--pattern", pattern] if pattern else []))
    assert not {"casual", "registered", "instant", "kind", "aisle", "take"} & job["features"].keys()
    assert cli.run(["run", "job.yaml", "--out", "out", *([f"--epochs={epochs}"] if epochs else [])]) == 0
    metrics = json.loads(Path("out/model/metrics.json").read_text())
    scores = metrics.get("test", metrics["validation"])[label]
    if "mae" in scores:
        assert scores["mae"] < scores["baseline"]["mae"] / 2
    else:
        assert scores["accuracy"] > min(2 * scores["baseline"]["accuracy"], 0.9)
