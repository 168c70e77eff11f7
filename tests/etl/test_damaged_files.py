"""What benchmarks/fuzz.py has found, and a short run of it."""

import gzip
import io
import random

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

from benchmarks import fuzz
from tests.support import read, write
from transforms import DataError


def test_utf16_that_ends_in_half_a_character_stops_at_its_last_line(tmp_path):
    with pytest.raises(DataError, match="line 2: this is not UTF-16"):
        read(write(tmp_path / "a.csv", "x,y\r\n1,".encode("utf-16") + b"2"), {"x": "number", "y": "category"})


def test_text_that_is_not_unicode_in_an_array_or_a_parquet_file_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([65, 0x7FFFFFFF], np.uint32).view("U1"))
    pq.write_table(pa.table({"data": pa.array([b"\xff\xfe"]).view(pa.string())}), tmp_path / "a.parquet")
    for name in ("a.npy", "a.parquet"):
        with pytest.raises(DataError, match=name):
            read(tmp_path / name, {"data": "category"})


def test_an_npz_with_an_unknown_compression_is_refused(tmp_path):
    np.savez(buffer := io.BytesIO(), x=[1])
    content = bytearray(buffer.getvalue())
    content[content.index(b"PK\x01\x02") + 10] = 99
    with pytest.raises(DataError, match=r"a\.npz cannot be opened"):
        read(write(tmp_path / "a.npz", bytes(content)), {"x": "number"})


def test_lists_of_uneven_length_give_no_tensor_its_shape(tmp_path):
    table = read(write(tmp_path / "a.jsonl", '{"v": [[1, 2], [3]]}\n' * 3 + '{"v": [[1], [2]]}\n'), {"v": "tensor"})
    assert (table.values["v"], list(table.faults)) == ([[1, 2]], [1, 2, 3])


@pytest.mark.parametrize("name", fuzz.samples())
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    (content, features), draws = fuzz.samples()[name], random.Random(0)
    outcomes = {fuzz.check(write(tmp_path / name, fuzz.variant(name, content, draws)), features, 64) for _ in range(10)}
    assert outcomes <= {"read", "refused"}
    sound = fuzz.framed(content) if name.endswith(".tfrecord") else content
    assert fuzz.check(write(tmp_path / name, sound), features, 64) == "read"


def test_a_changed_byte_in_a_compressed_array_fails_its_checksum(tmp_path):
    np.save(buffer := io.BytesIO(), np.arange(10_000.0))
    content = bytearray(gzip.compress(buffer.getvalue(), compresslevel=0))
    content[1000] ^= 1
    with pytest.raises(DataError, match="CRC"):
        read(write(tmp_path / "a.npy.gz", bytes(content)), {"data": "number"})


def test_an_hdf5_file_with_a_damaged_group_is_refused(tmp_path):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["x"] = [1.0]
    with pytest.raises(DataError, match=r"a\.h5 cannot be read"):
        read(write(tmp_path / "a.h5", buffer.getvalue().replace(b"SNOD", b"????")), {"x": "number"})


def test_a_damaged_avif_and_a_cut_aiff_reject_their_rows(tmp_path):
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "AVIF")
    head, mark, pixels = image.getvalue().partition(b"mdat")
    write(tmp_path / "a.avif", head + mark + b"\xff" * len(pixels))
    soundfile.write(sound := io.BytesIO(), np.zeros(8000), 8000, format="AIFF")
    write(tmp_path / "a.aiff", sound.getvalue()[:4000])
    for name, kind, reason in (("a.avif", "image", "cannot be decoded"), ("a.aiff", "audio", "cut short")):
        assert reason in read(write(tmp_path / "a.csv", f"x\n{name}\n"), {"x": kind}).faults[2].reason


@pytest.mark.parametrize(("format_", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_a_compressed_sound_that_is_cut_short_rejects_its_row(tmp_path, capfd, format_, subtype):
    soundfile.write(sound := io.BytesIO(), np.sin(np.arange(48_000) ** 1.1), 16_000, format=format_, subtype=subtype)
    tag = b"ID3\3\0\0\0\0\1\2" + bytes(130) if format_ == "MP3" else b""
    write(tmp_path / "whole", content := tag + sound.getvalue())
    write(tmp_path / "cut", content[: len(content) * 4 // 5])
    table = read(write(tmp_path / "a.csv", "x\nwhole\ncut\n"), {"x": "audio"})
    assert (table.lines, capfd.readouterr().err) == ([2], "")
    assert "cut short" in table.faults[3].reason


def test_an_arrow_file_whose_compression_pyarrow_would_overlook_is_refused(tmp_path):
    table = pa.table({"x": [1.0, 2.0]})
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V4, compression="lz4")
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema, options=options) as writer:
        writer.write_table(table)
    with pytest.raises(DataError, match="metadata version 4"):
        read(tmp_path / "a.arrow", {"x": "number"})
