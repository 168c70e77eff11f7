"""HDF5, NumPy, binary and TFRecord files, zipped sources, and files read by the user's own function."""

import gzip

import h5py
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import etl
import transforms
from etl.read.in_memory import table_of
from tests.support import read, write
from transforms import DataError, JobError
from transforms.job.sections import Source

MATRIX = np.arange(60, dtype=np.float32).reshape(10, 6)
FEATURES = {"x": "tensor", "y": "number"}
FIELDS = {"x": "data[:, 1:4]", "y": "data[:, -1]"}


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def npy(path, array):
    np.save(path, array)
    return path


def npz(path, save=np.savez, **arrays):
    save(path, **arrays)
    return path


def example(**values):
    record = tf.train.Example()
    for key, items in values.items():
        feature = record.features.feature[key]
        if items:
            kinds = {float: feature.float_list, int: feature.int64_list, bytes: feature.bytes_list}
            kinds[type(items[0])].value.extend(items)
    return record.SerializeToString()


def tfrecord(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


BINARY = {"dtype": ">f4", "width": 6, "header_bytes": 3}
STORED = {
    "hdf5": lambda folder: (hdf5(folder / "a.H5", data=MATRIX), {}),
    "big-endian hdf5": lambda folder: (hdf5(folder / "a.h5", data=MATRIX.astype(">i2")), {}),
    "npy": lambda folder: (npy(folder / "a.npy", MATRIX), {}),
    "npy by column": lambda folder: (npy(folder / "a.npy", np.asfortranarray(MATRIX, np.float16)), {}),
    "gzipped npy": lambda folder: (
        write(folder / "b.npy.gz", gzip.compress(npy(folder / "a.npy", MATRIX).read_bytes())),
        {},
    ),
    "npz": lambda folder: (npz(folder / "a.npz", np.savez_compressed, data=np.asfortranarray(MATRIX)), {}),
    "binary": lambda folder: (write(folder / "a.dat", b"abc" + MATRIX.astype(">f4").tobytes()), BINARY),
}


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
def test_a_matrix_is_read_in_ranges_of_rows_however_it_is_stored(tmp_path, store):
    path, options = store(tmp_path)
    table = read(path, FEATURES, batch_bytes=200, in_spans=True, fields=FIELDS, **options)
    assert table.values == {"x": MATRIX[:, 1:4].tolist(), "y": MATRIX[:, -1].tolist()}
    assert table.lines == list(range(1, 11))


def test_structured_arrays_have_a_field_for_each_column(tmp_path):
    rows = np.array([((1, 2), "é"), ((3, 4), "b")], [("x", "f4", 2), ("größe", "U3")])
    assert read(npy(tmp_path / "a.npy", rows), {"x": "tensor", "größe": "category"}).values == {
        "x": [[1, 2], [3, 4]],
        "größe": ["é", "b"],
    }


def test_one_hot_and_multi_hot_arrays_are_labels(tmp_path):
    path = npz(tmp_path / "a.npz", x=np.arange(2), a=np.eye(3)[[2, 0]], b=[[1, 0, 1], [0, 0, 0]])
    table = read(path, {"x": "number"}, heads={"a": "multiclass", "b": "multilabel"})
    assert (table.values["a"], table.values["b"]) == (["2", "0"], ["0,2", ","])


def test_a_tensor_may_be_a_path_and_a_wrong_shape_is_a_rejected_row(tmp_path):
    npy(tmp_path / "a.npy", MATRIX[:2])
    hdf5(tmp_path / "b.h5", other=[0], wanted=MATRIX[2:4])
    npy(tmp_path / "c.npy", MATRIX[:2].T)
    listing = write(tmp_path / "list.csv", "x\na.npy\nb.h5\nc.npy\nnone.npy\n")
    table = read(listing, {"x": {"type": "tensor", "key": "wanted", "shape": [2, 6]}})
    assert table.values["x"] == MATRIX[:4].reshape(2, 12).tolist()
    assert table.faults[4].reason.startswith("its shape is [6, 2], not [2, 6]")
    assert table.faults[5].reason.startswith("there is no such file")


@pytest.mark.parametrize(
    ("make", "fields", "message"),
    [
        (
            lambda f: hdf5(f / "a.h5", frames=MATRIX),
            FIELDS,
            r"a\.h5 has no array 'data.*\nIt has: 'frames' \[10, 6\] float32",
        ),
        (lambda f: hdf5(f / "a.h5", data=MATRIX), FIELDS | {"x": "data[:, 0:42]"}, r"does not fit 'data'.*\[10, 6\]"),
        (lambda f: hdf5(f / "a.h5", data=MATRIX), FIELDS | {"x": "data[0]"}, "`example: file`"),
        (lambda f: hdf5(f / "a.h5", x=MATRIX, y=MATRIX[:9, 0]), {}, "'x' has 10, 'y' has 9"),
        (lambda f: hdf5(f / "a.h5", data=h5py.ExternalLink(hdf5(f / "b.h5", d=MATRIX), "d")), FIELDS, "has no array"),
        (
            lambda f: write(f / "a.h5", hdf5(f / "b.h5", data=MATRIX).read_bytes()[:-99]),
            FIELDS,
            r"a\.h5 cannot be read",
        ),
        (lambda f: write(f / "a.npy", npy(f / "b.npy", MATRIX).read_bytes()[:-9]), FIELDS, r"a\.npy is cut short"),
        (lambda f: write(f / "a.npy", "x,y\n1,2\n3,4\n"), FIELDS, "not a whole NumPy file"),
        (lambda f: npy(f / "a.npy", MATRIX.astype(object)), FIELDS, "pickled Python objects"),
        (lambda f: write(f / "a.tfrecord", "x,y\n" * 9), {}, "is not a TFRecord file"),
        (
            lambda f: write(f / "a.tfr", tfrecord(f / "b", [example(x=[1], y=[2])] * 3).read_bytes()[:-2]),
            {},
            "at record 3",
        ),
        (
            lambda f: tfrecord(f / "a.tfrecord", [example(x=[1.0], z=[b"a"])]),
            {},
            "no column 'y'.*\n.*'x', 'z'.*\n.*float, binary",
        ),
    ],
)
def test_a_wrong_file_key_or_slice_is_named_with_what_is_really_there(tmp_path, make, fields, message):
    with pytest.raises(DataError, match=message):
        read(make(tmp_path), FEATURES, fields=fields)


def test_a_binary_file_must_hold_whole_rows(tmp_path):
    with pytest.raises(DataError, match="240 bytes are not a header of 3 and whole rows of 6"):
        read(write(tmp_path / "a.bin", MATRIX.tobytes()), FEATURES, fields=FIELDS, **BINARY)


def test_zipped_arrays_must_be_equally_long(tmp_path):
    def job(labels):
        x, y = npy(tmp_path / "x.npy", MATRIX), npz(tmp_path / "y.npz", y=labels)
        return transforms.Job(
            source=[{"path": x, "fields": {"x": "data"}}, {"path": y}], features=FEATURES, split={"train": 1}
        )

    assert etl.prepare(job(MATRIX[:, 0]), tmp_path / "out")["features"]["y"]["mean"] == 27
    with pytest.raises(DataError, match=r"x\.npy has 10, .*y\.npz has 9"):
        etl.prepare(job(MATRIX[:9, 0]), tmp_path / "out")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_may_lack_keys_and_differ_in_type(tmp_path, compression):
    records = [example(x=[1.0, 2.0], y=[8], c=[8])] * 20 + [example(x=[3, 4], y=[b"2.5"], c=[b"a"]), b"\xff\xff"]
    records += [example(x=[5.0, 6.0], y=[]), example(x=[7.0], y=[1]), example(x=[1.0, 2.0], y=[1, 2])]
    path = tfrecord(tmp_path / "a.tfrecord-00000-of-00001", records, compression)
    table = read(
        path, FEATURES | {"c": "category", "x": {"type": "tensor", "shape": 2}}, batch_bytes=300, in_spans=True
    )
    assert {name: values[19:] for name, values in table.values.items()} == {
        "x": [[1, 2], [3, 4], [5, 6]],
        "y": [8, 2.5, None],
        "c": ["8", "a", ""],
    }
    assert sorted(table.faults) == [22, 24, 25]


def test_a_file_that_the_users_decoder_fails_on_is_a_rejected_row(tmp_path):
    for name, content in (("cat/1.dat", "oops"), ("cat/2.dat", "1 2"), ("dog/3.dat", "3 4 5")):
        write(tmp_path / name, content)
    features = {"x": {"type": "tensor", "shape": [None]}, "kind": "category"}
    table = read(
        tmp_path / "*/*", features, pattern="{kind}/*.dat", decode=lambda text: {"x": np.array(text.split(), float)}
    )
    assert table.values == {"x": [[1, 2], [3, 4, 5]], "kind": ["cat", "dog"]}
    assert "ValueError" in table.faults[1].reason


def test_preprocess_may_use_other_fields_but_not_a_label(tmp_path):
    def job(derive, **source):
        frame = pd.DataFrame({"a": [1.0, 2, 3], "extra": ["xx", "y", None], "y": [1, 0, 1]})
        return transforms.Job(
            source={"data": frame} | source,
            preprocess=derive,
            features={"a": "number", "d": "number"},
            heads={"y": "regression"},
            split={"train": 1},
        )

    def length(fields):
        return {"d": tf.strings.length(fields["extra"])}

    manifest = etl.prepare(job(length, types={"extra": "text"}), tmp_path)
    assert (manifest["features"]["d"]["mean"], set(manifest["signature_names"])) == (1, {"a", "extra"})
    with pytest.raises(DataError, match=r"no field 'extra'.*source\.types"):
        etl.prepare(job(length), tmp_path)
    with pytest.raises(JobError, match="given the answer"):
        etl.prepare(job(lambda fields: {"d": fields["y"] * 2}), tmp_path)
    with pytest.raises(DataError, match=r"no column 'd'(?s:.*)Nor does preprocess return it, only 'e'"):
        etl.prepare(job(lambda fields: {"e": fields["a"]}), tmp_path)


def test_the_shared_hdf5_files_equal_h5pys_reading(shared):
    compared = 0
    for path in sorted((shared / "data/formats/hdf5").glob("*.[hm]*")):
        names = []
        (file := h5py.File(path)).visit(names.append)
        for name in [name for name in names if isinstance(file[name], h5py.Dataset) and file[name].size]:
            whole = np.asarray(file[name][()])
            whole = whole.T if "MATLAB_class" in file[name].attrs else whole
            if members := h5py.check_enum_dtype(whole.dtype):
                whole = np.array(sorted(members, key=members.get), "S")[whole]
            for column in whole.dtype.names or [None]:
                values = whole[column] if column else whole
                is_text = values.dtype.kind in "SO"
                options = {"fields": {"v": f"{name}/{column}" if column else name}} | (
                    {} if whole.ndim else {"example": "file"}
                )
                found = read(path, {"v": "category" if is_text else "tensor"}, **options).values["v"]
                expected = (
                    [text.decode() for text in values.ravel()]
                    if is_text
                    else values.astype(np.float32).ravel().tolist()
                )
                assert np.ravel(found).tolist() == expected, (path.name, name, column)
                compared += 1
    assert compared > 20


def test_the_shared_sequence_examples_equal_tensorflows_parse(shared):
    path = shared / "data/formats/tfrecord/sequence_examples.gz"
    parsed = [
        tf.train.SequenceExample.FromString(record)
        for record in tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator()
    ]
    steps = [
        [step.bytes_list.value[0].decode() for step in row.feature_lists.feature_list["s"].feature] for row in parsed
    ]
    features = {
        "f": "number",
        "i": "category",
        "s": {"type": "category", "separator": "|"},
        "t": {"type": "tensor", "shape": [None]},
    }
    table = read(path, features, format="tfrecord", fields={"t": "s"})
    assert table.values == {
        "f": [next(iter(row.context.feature["f"].float_list.value), None) for row in parsed],
        "i": ["".join(map(str, row.context.feature["i"].int64_list.value)) for row in parsed],
        "s": ["|".join(row) for row in steps],
        "t": [list(map(float, row)) for row in steps],
    }


def test_an_ellipsis_may_stand_for_no_axis(tmp_path):
    path = npy(tmp_path / "a.npy", np.arange(10))
    assert read(path, {"y": "number"}, batch_bytes=200, fields={"y": "data[..., 2:7]"}).values["y"] == [2, 3, 4, 5, 6]


def test_arrays_that_were_saved_one_after_the_other_are_refused(tmp_path):
    with pytest.raises(DataError, match="several arrays"):
        read(write(tmp_path / "b.npy", npy(tmp_path / "a.npy", MATRIX).read_bytes() * 2), FEATURES, fields=FIELDS)


def test_what_a_decoder_masks_is_missing(tmp_path):
    def decode(content):
        return np.ma.masked_equal([1, -999], -999)

    path = write(tmp_path / "a.dat", "any")
    whole = read(path, {"x": "tensor"}, decode=lambda content: {"x": decode(content)})
    listed = read(write(tmp_path / "a.csv", "x\na.dat\n"), {"x": {"type": "tensor", "decode": decode}})
    np.testing.assert_equal([whole.values["x"], listed.values["x"]], [[[1, np.nan]]] * 2)


@pytest.mark.parametrize("second", [[3, 4], [3, 4, 5]])
@pytest.mark.parametrize("holder", [list, pd.Series])
def test_what_is_masked_in_a_row_in_memory_is_missing(holder, second):
    rows = holder([np.ma.masked_equal([1, -999], -999), np.ma.masked_equal(second, -999)])
    assert table_of(Source(data={"x": rows}))["x"].to_pylist() == [[1, None], second]


def test_times_in_memory_keep_their_zone_or_their_lack_of_one():
    times = [pd.Timestamp("2024-01-01 10:00"), pd.Timestamp("2024-01-01 10:00+05:00"), None]
    column = table_of(Source(data={"at": times}))["at"]
    assert column.to_pylist() == ["2024-01-01 10:00:00", "2024-01-01 10:00:00+05:00", None]


def test_an_hdf5_type_that_numpy_lacks_does_no_harm_to_other_arrays(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["table"] = np.array([(1,)], [("y", "i4")])
        h5py.h5d.create(file.id, b"odd", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((1,)))
    assert read(tmp_path / "a.h5", {"y": "number"}).values == {"y": [1]}


def test_markers_are_found_in_narrow_floats_and_each_zipped_source_keeps_its_own(tmp_path):
    x = np.float32([[-999.9, 1], [1e20, 2], [99999999, 3], [4, -999.9], [-1, 6]])
    wide, half = np.float64([1e8, 99999999, np.float32(-999.9), 2, 0]), np.float16([-999.9, 1, 2, 3, 4])
    fields = {"first": "x[:, 0]", "both": "x", "wide": "wide", "half": "half"}
    source = [
        {"path": npz(tmp_path / "x.npz", x=x, wide=wide, half=half), "fields": fields},
        {"path": npy(tmp_path / "y.npy", np.float64([-1, -999.9, 1, 2, 3])), "fields": {"y": "data"}, "missing": [-1]},
    ]
    source[0]["missing"] = [-999.9, 1e20, 99999999]
    features = dict.fromkeys(["first", "wide", "half", "y"], "number") | {"both": "tensor"}
    job = transforms.Job(source=source, features=features, split={"train": 1})
    means = {name: each["mean"] for name, each in etl.prepare(job, tmp_path / "out")["features"].items()}
    assert means.pop("both") == [1.5, 3]
    assert means == pytest.approx({"first": 1.5, "wide": (1e8 + 2) / 3, "half": 2.5, "y": -993.9 / 4})
    with pytest.raises(JobError, match=r"features\.z: the zipped sources differ in `missing`"):
        transforms.Job(source=source, features={"z": "number"})


@pytest.mark.parametrize(
    ("x", "y", "example", "overlaps"),
    [
        ("data[:, 0:6]", "data[:, -1]", "row", True),
        ("data", "data[:, 2]", "row", True),
        ("data[:, ::2]", "data[:, 4]", "row", True),
        ("data[:, ::2]", "data[:, 3]", "row", False),
        ("data[:, :-1]", "data[:, 5]", "row", False),
        ("data[:-1]", "data[1:, 0]", "row", False),
        ("data[:-1]", "data[1:, 0]", "file", True),
        ("data[:-1]", "data[-1, 0]", "file", False),
    ],
)
def test_an_input_slice_that_holds_the_label_is_refused(tmp_path, x, y, example, overlaps):
    source = {"path": npy(tmp_path / "a.npy", MATRIX), "fields": {"x": x, "y": y}, "example": example}
    job = transforms.Job(source=source, features={"x": "tensor"}, heads={"y": "regression"})
    if overlaps:
        with pytest.raises(JobError, match=r"overlaps .* label of heads\.y"):
            etl.prepare(job, tmp_path / "out")
    assert read(
        source.pop("path"), {"x": "tensor"}, heads={"y": {"type": "regression", "reconstruct": overlaps}}, **source
    ).lines


def test_a_file_that_is_zipped_with_itself_cannot_give_its_label_as_an_input(tmp_path):
    path, twin = npy(tmp_path / "a.npy", MATRIX), npy(tmp_path / "b.npy", MATRIX)

    def job_of(x, labels):
        source = [{"path": path, "fields": {"x": x}}, {"path": labels, "fields": {"y": "data[:, -1]"}}]
        return transforms.Job(source=source, features={"x": "tensor"}, heads={"y": "regression"})

    with pytest.raises(JobError, match=r"'x' is an input, and overlaps 'y'"):
        etl.prepare(job_of("data", path), tmp_path / "out")
    for job in (job_of("data[:, :-1]", path), job_of("data", twin)):
        assert etl.prepare(job, tmp_path / "out")["rows"]["kept"] == len(MATRIX)


def test_an_input_slice_in_memory_that_holds_the_label_is_refused(tmp_path):
    source = {"data": {"data": MATRIX}, "fields": {"y": "data[:, -1]"}}
    job = transforms.Job(source=source, features={"data": "tensor"}, heads={"y": "regression"})
    with pytest.raises(JobError, match=r"source\.data: 'data' is an input, and overlaps"):
        etl.prepare(job, tmp_path / "out")


def test_a_marker_in_the_field_that_orders_the_rows_is_no_time(tmp_path):
    source = {"path": npz(tmp_path / "a.npz", t=np.array([3, -999, 1]), x=np.arange(3)), "missing": [-999]}
    job = transforms.Job(source=source | {"max_rejected": 1}, features={"x": "number"}, split={"order_by": "t"})
    assert etl.prepare(job, tmp_path / "out")["rows"] == {"read": 3, "kept": 2, "rejected": 1}
