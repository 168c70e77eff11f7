import gzip
import io
import json
import unicodedata
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from etl.formats.base import Request
from etl.read.in_memory import as_files, table_of
from etl.read.reading import probe_source
from fullpass_common.files import storage
from tests.support import read, write
from transforms import DataError, Job

X = {"x": "number"}


def test_a_glob_takes_extensions_in_any_case_and_leaves_markers_out(tmp_path):
    for name, content in {"a.csv": "x\n1\n", "b.CSV": "x\n2\n", "._a.csv": "junk", "~$a.csv": "junk"}.items():
        write(tmp_path / name, content)
    assert read(tmp_path / "*.csv", X).values["x"] == [1, 2]
    for name in ("_SUCCESS", "DONE", "a.csv:Zone.Identifier", ".git/config"):
        write(tmp_path / name, "" if name == "DONE" else "junk")
    assert read(tmp_path, X).values["x"] == [1, 2]


@pytest.mark.parametrize("pattern", ["données [2024]/表 [a] 1.csv", "données [2024]/表 [a] *.csv", "données [2024]\\*"])
def test_brackets_spaces_other_scripts_and_accents_as_macos_stores_them(tmp_path, pattern):
    write(tmp_path / unicodedata.normalize("NFD", "données [2024]/表 [a] 1.csv"), "x\n1\n")
    assert read(tmp_path / pattern, X).values["x"] == [1]


def test_a_listed_file_is_found_however_its_path_is_written(tmp_path):
    Image.new("RGB", (2, 2)).save(write(tmp_path / unicodedata.normalize("NFD", "été/a.png"), ""))
    table = read(write(tmp_path / "a.csv", "p\nété/a.png\nété\\a.png\nété\n/dev/zero\n"), {"p": "image"})
    assert (table.lines, ["a folder or a device" in f.reason for f in table.faults.values()]) == ([2, 3], [True] * 2)


def test_a_table_saved_as_txt_or_in_a_zip_file_needs_no_format(tmp_path):
    assert read(write(tmp_path / "a.txt", "x\ty\r\n1\t2\r\n".encode("utf-16")), X).values["x"] == [1]
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.writestr("export/table.json", '[{"x": 1}]')
    assert read(tmp_path / "download.zip", X).values["x"] == [1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("size", [1, 7, 2**20])
def test_a_json_array_in_any_encoding_and_any_blocks(tmp_path, encoding, size):
    text = "\n" * 5000 + json.dumps([{"c": "Zoë", "x": 1.5}, {"c": "€", "x": 2}], ensure_ascii=False, indent=1)
    path, stated = write(tmp_path / "a.json", text.encode(encoding)), encoding if encoding == "cp1252" else None
    table = read(path, {"c": "category"} | X, batch_bytes=size, encoding=stated)
    assert table.values == {"c": ["Zoë", "€"], "x": [1.5, 2]}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("suffix", [".gz", ".zst", ".zip"])
def test_a_compressed_matrix_in_either_order(tmp_path, order, suffix):
    matrix = np.arange(600, dtype=np.float32).reshape(200, 3)
    np.save(buffer := io.BytesIO(), np.array(matrix, order=order))
    path, content = tmp_path / f"m.npy{suffix}", buffer.getvalue()
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("m.npy", content)
    else:
        write(path, gzip.compress(content) if suffix == ".gz" else pa.compress(content, "zstd", asbytes=True))
    assert read(path, {"data": "tensor"}, batch_bytes=4096).values["data"] == matrix.tolist()


def test_files_are_ordered_as_people_count(tmp_path):
    names = ["2/month_1", "2/Month_2", "2/month_03", "2/month_10", "10/month_1"]
    for place, name in enumerate(names):
        write(tmp_path / f"{name}.csv", f"x\n{place}\n")
    assert read(tmp_path / "*/*.csv", X).values["x"] == [0, 1, 2, 3, 4]


def zipped(folder, inputs, labels, first, second):
    """Each file's one value is its place in its list."""
    for names in (inputs, labels):
        for place, name in enumerate(names):
            np.save(write(folder / f"{name}.npy", ""), [place])
    parts = [{"path": first, "fields": {"x": "data"}}, {"path": second, "fields": {"y": "data"}}]
    return read(first, X, heads={"y": "regression"}, zipped=parts).values


@pytest.mark.parametrize(
    ("inputs", "labels", "first", "second"),
    [
        (["1", "2", "10"], ["l/1_labels", "l/2_labels", "l/10_labels"], "*.npy", "l/*_labels.npy"),
        (["a", "a-b", "aB"], ["l/a_y", "l/a-b_y", "l/aB_y"], "*.npy", "l/*_y.npy"),
        (["x/scan_01", "x/scan_10"], ["y/1_mask", "y/10_mask"], "x", "y"),
        (["s1/x2_a", "s1/x2_b", "s2/x2_a"], ["s1_a", "s1_b", "s2_a"], "s?/x2_*.npy", "s*_*.npy"),
        (["a/1", "a/2", "b/1"], ["la/1", "la/2", "lb/1"], ["a/*", "b/*"], ["la/*", "lb/*"]),
        (["b", "a"], ["one", "two"], ["b.npy", "a.npy"], ["one.npy", "two.npy"]),
        (["x10", "x2"], ["y10", "y2"], ["x10.npy", "x2.npy"], "y*.npy"),
    ],
)
def test_zipped_files_are_paired_by_what_the_wildcards_match(tmp_path, monkeypatch, inputs, labels, first, second):
    monkeypatch.chdir(tmp_path)
    values = zipped(tmp_path, inputs, labels, first, second)
    assert values["x"] == values["y"]
    assert sorted(values["x"]) == list(range(len(inputs)))


@pytest.mark.parametrize(
    ("inputs", "labels", "lone"),
    [
        ("1 2 10", "1 2 11", "x/10"),
        ("a b", "1 2", "x/a"),
        ("1", "2", "x/1"),
        ("1", "1 2", "y/2"),
        ("1 2", "1 01", "x/1"),
    ],
)
def test_zipped_files_whose_names_disagree_are_refused(tmp_path, monkeypatch, inputs, labels, lone):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=rf"{lone}\.npy: zipped files are paired by name"):
        zipped(tmp_path, [f"x/{n}" for n in inputs.split()], [f"y/{n}" for n in labels.split()], "x/*", "y/*")


def test_a_zipped_source_of_labels_may_have_no_test_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole, partial = {"train": "a.npy", "test": "b.npy"}, {"train": "c.npy"}
    assert zipped(tmp_path, "ab", "c", whole, partial) == {"x": [0, 1], "y": [0, None]}
    with pytest.raises(DataError, match="none of the zipped files have the field 'x'"):
        zipped(tmp_path, "c", "ab", partial, whole)


def test_paths_in_data_from_python_start_at_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (2, 2), "red").save(write(tmp_path / "images/a.png", ""))
    job = Job(source={"data": {"p": ["images/a.png"]}}, features={"p": "image"})
    (file,), _ = as_files(table_of(job.source), job.source, storage.make_folder(f"{tmp_path}/scratch"))
    converter = probe_source([file], Request(job.source, job.needed_fields())).open(file)
    assert [converter.convert(rows).faults for rows in converter.batches()] == [{}]
