"""Tensors in one cell, as text or serialized, and the pixels that images are read as."""

import io

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.reading import probe_source
from fullpass.job_init.steps import draft_job
from tests.support import read
from transforms import Job
from transforms.ops import pixels

MATRIX = np.array([[1.5, -2, 3e-9], [4, np.nan, 60]], np.float32)


def table(folder, cells, format_="csv"):
    frame = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 2})
    getattr(frame, f"to_{format_}")(folder / f"a.{format_}", index=False)
    return folder / f"a.{format_}"


def test_numbers_in_one_cell_however_they_are_written(tmp_path):
    cells = [
        "1 2.5 -3",
        " 1\t2.5  -3 ",
        "1,2.5,-3",
        "1, 2.5, -3e0",
        "1;2.5;-3",
        "1|2.5|-3",
        "[1, 2.5, -3]",
        "(1, 2.5, -3)",
    ]
    array = np.float32([1, 2.5, -3])
    cells += [
        "{1,2.5,-3}",
        "['1', '2.5', '-3']",
        str(array),
        repr(array),
        str(list(array)),
        "tensor([ 1.0, 2.5, -3.0])",
    ]
    gaps = ["1,,3", "[1, None, 3]", "[1, null, 3]", "1 NA 3", "[ 1. nan  3.]"]
    found = read(table(tmp_path, [*cells, *gaps, "", "NA", "[]"]), {"x": "tensor"})
    assert not found.faults
    np.testing.assert_equal(found.values["x"], [array] * len(cells) + [[1, np.nan, 3]] * len(gaps) + [[np.nan] * 3] * 3)


@pytest.mark.parametrize("array", [MATRIX, np.arange(120.0).reshape(2, 2, 30), np.ones((3, 1))], ids=np.shape)
def test_nested_lists_keep_their_shape(tmp_path, array):
    path = table(tmp_path, [str(array), repr(array), str(array.tolist()), str(list(array))])
    found = read(path, {"x": {"type": "tensor", "shape": list(array.shape)}})
    np.testing.assert_equal(found.values["x"], [array.ravel()] * 4)
    if array.shape[-1] > 1:
        assert len(read(path, {"x": {"type": "tensor", "shape": list(array.shape[::-1])}}).faults) == 4


def test_a_list_that_cannot_be_read_rejects_only_its_row(tmp_path):
    np.save(tmp_path / "1 2.npy", [7, 8])
    good = {"1 2 3": [1, 2, 3], "5": [5], "1 2.npy": [7, 8], "(4,)": [4]}
    bad = {
        "1 x 3": "not a number",
        str(np.arange(2000)): "shortened",
        "1,5 200,5": "two kinds of separator",
        "[[1, 2]": "brackets do not match",
        "[[1, 2], [3]]": "its shape",
        "none.npy": "no such file",
    }
    found = read(table(tmp_path, [*good, *bad]), {"x": {"type": "tensor", "shape": [None]}})
    assert found.values["x"] == list(good.values())
    for (_, fault), reason in zip(sorted(found.faults.items()), bad.values(), strict=True):
        assert reason in fault.reason


def test_a_stated_decimal_comma_holds_in_lists(tmp_path):
    found = read(table(tmp_path, ["1,5 2,5", "1,5;2,5", "[1,5, 2,5]"]), {"x": "tensor"}, decimal=",")
    assert found.values["x"] == [[1.5, 2.5]] * 3


def test_a_label_in_brackets_is_a_vector_and_one_with_commas_a_number(tmp_path):
    for cell, expected in (("[1, 234.5]", [1, 234.5]), ("1,234.5", 1234.5), ("(1,234.5)", -1234.5)):
        assert read(table(tmp_path, [cell]), {"y": "number"}, heads={"x": "regression"}).values["x"] == [expected]


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ("{} 2 3", "tensor"),
        ("[{}.5, 1]", "tensor"),
        ("0.{},1,2", "tensor"),
        ("1,2{:02}", "number"),
        ("(1,2{:02}.5)", "number"),
        ("555 123 45{:02}", None),
        ("{} Main Street", None),
    ],
)
def test_init_tells_lists_from_other_texts(tmp_path, cell, kind):
    frame = pd.DataFrame(
        {"x": [cell.format(row * 7 % 31) for row in range(99)], "z": np.sin(range(99)), "y": [0, 1, 1] * 33}
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    found = draft_job([str(tmp_path / "a.csv")], "y", {}).features[0].type
    assert found == kind if kind else found != "tensor"


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int64", "uint8", "bool"])
def test_a_serialized_tensor_has_its_own_shape_and_type(tmp_path, dtype):
    tensors = [tf.cast(np.arange(start, start + 6).reshape(2, 3), dtype) for start in range(10)]
    cells = [tf.io.serialize_tensor(tensor).numpy() for tensor in (*tensors, tf.transpose(tensors[0]))]
    path = table(tmp_path, [*cells, cells[0][:-1]], "parquet")
    for options in ({}, {"dtype": "float32"}):
        found = read(path, {"x": {"type": "tensor"} | options})
        assert found.values["x"] == [tf.cast(tensor, "float32").numpy().ravel().tolist() for tensor in tensors]
        assert found.faults[11].reason.startswith("its shape is [3, 2], not [2, 3]")
        assert "cut short" in found.faults[12].reason


def test_dtype_is_only_for_bytes_that_do_not_say_what_they_hold(tmp_path):
    np.save(buffer := io.BytesIO(), np.int16([1, 2]))
    like_a_tensor = b"\x08\x01\x12\x00" + np.float32(3).tobytes()
    found = read(
        table(tmp_path, [buffer.getvalue(), like_a_tensor], "parquet"), {"x": {"type": "tensor", "dtype": "float32"}}
    )
    assert found.values["x"] == [[1, 2], np.frombuffer(like_a_tensor, "f4").tolist()]


def seen(folder, content, height, width, channels=3):
    """The pixels that the graph gets, which must not depend on whether the reader has resized the image already."""
    feature = {"type": "image", "size": [height, width], "channels": channels}
    job = Job(source={"path": table(folder, [content], "parquet")}, features={"x": feature})
    found = []
    for compact in (False, True):
        files = list_files(job.source)
        converter = probe_source(files, Request(job.source, job.needed_fields(), compact=compact)).open(files[0])
        (rows,) = map(converter.convert, converter.batches())
        assert not rows.faults
        found.append(pixels.decoded(tf.constant(rows.columns["x"][0].as_py()), (height, width, channels), "").numpy())
    np.testing.assert_equal(*found)
    return found[0]


def saved(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def tiff(values, **options):
    return saved(tifffile.imwrite, values, photometric="rgb", **options)


DEEP = np.random.default_rng(0).integers(0, 2**16, (4, 6, 3)).astype(np.uint16)
TWELVE_BITS = np.round((DEEP >> 4) / 4095 * 65_535)
DEEP_FILES = {
    "tiff": (lambda: tiff(DEEP), DEEP),
    "tiff with lzw": (lambda: tiff(DEEP, compression="lzw", predictor=True, byteorder=">"), DEEP),
    "tiff in planes": (lambda: tiff(DEEP.transpose(2, 0, 1), planarconfig="separate"), DEEP),
    "turned tiff": (lambda: tiff(np.rot90(DEEP), extratags=[(274, "H", 1, 6)]), DEEP),
    "tiff with a fourth band": (lambda: tiff(DEEP[..., [0, 1, 2, 0]], extrasamples=["unspecified"]), DEEP),
    "ppm": (lambda: b"P6\n# note\n6 4\n65535\n" + DEEP.astype(">u2").tobytes(), DEEP),
    "ppm of 12 bits": (lambda: b"P6 6 4 4095\n" + (DEEP >> 4).astype(">u2").tobytes(), TWELVE_BITS),
    "ppm as text": (lambda: f"P3 6 4 65535\n{' '.join(map(str, DEEP.flat))}\n".encode(), DEEP),
    "jpeg 2000": (lambda: bytes(imagecodecs.jpeg2k_encode(DEEP, reversible=True)), DEEP),
    "avif": (lambda: bytes(imagecodecs.avif_encode(DEEP >> 4, level=100, bitspersample=12)), TWELVE_BITS),
    "serialized": (lambda: tf.io.serialize_tensor(DEEP).numpy(), DEEP),
}


@pytest.mark.parametrize(("make", "expected"), DEEP_FILES.values(), ids=DEEP_FILES)
def test_deep_colour_keeps_its_low_bits(tmp_path, make, expected):
    np.testing.assert_equal(seen(tmp_path, make(), 4, 6), expected)


def drawing(level):
    """A stroke with a soft edge, on nothing."""
    values = np.full((4, 6, 4), level, np.uint8)
    values[..., 3] = [0, 0, 100, 255, 0, 0]
    return Image.fromarray(values)


@pytest.mark.parametrize(
    ("mode", "format_", "options"),
    [
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("P", "PNG", {}),
        ("RGBA", "TIFF", {}),
        ("RGBA", "WEBP", {"lossless": True}),
    ],
)
@pytest.mark.parametrize(("level", "background"), [(0, "white"), (255, "black")])
def test_a_drawing_on_transparent_stays_visible(tmp_path, mode, format_, options, level, background):
    content = saved(drawing(level).convert(mode).save, format_, **options)
    expected = Image.alpha_composite(
        Image.new("RGBA", (6, 4), background), Image.open(io.BytesIO(content)).convert("RGBA")
    )
    assert np.ptp(expected.convert("L")) == 255
    np.testing.assert_allclose(seen(tmp_path, content, 4, 6) / 257, expected.convert("RGB"), atol=1)


def test_transparency_is_filled_before_resizing_and_kept_in_four_channels(tmp_path):
    content = saved(drawing(0).save, "PNG")
    on_white = Image.alpha_composite(Image.new("RGBA", (6, 4), "white"), drawing(0)).convert("L")
    expected = on_white.resize((3, 2), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(seen(tmp_path, content, 2, 3, 1)[..., 0] / 257, expected, atol=1)
    np.testing.assert_equal(seen(tmp_path, content, 4, 6, 4) / 257, drawing(0))
    one_bit = saved(Image.fromarray(np.array([[True, False]])).save, "PNG")
    assert (seen(tmp_path, one_bit, 1, 2, 4)[0] / 257).tolist() == [[255] * 4, [0, 0, 0, 255]]
    keyed = saved(Image.fromarray(np.uint8([[[0, 0, 0], [9, 9, 9]]])).save, "PNG", transparency=(0, 0, 0))
    assert (seen(tmp_path, keyed, 1, 2)[0, :, 0] / 257).tolist() == [255, 9]
