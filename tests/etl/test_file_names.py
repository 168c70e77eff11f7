import gzip
import io
import json
import unicodedata
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from tests.support import read, write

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
    table = read(write(tmp_path / "a.json", text.encode(encoding)), {"c": "category"} | X, batch_bytes=size)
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
