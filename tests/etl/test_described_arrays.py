"""What NetCDF, HDF5, pandas and MATLAB files say about their arrays is applied."""

import dataclasses
import datetime
import decimal
import gzip
import os
import pickle
import subprocess
import sys

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io

import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.formats.registry import open_reader
from fullpass.job_init.steps import draft_job
from tests.support import ROOT, read, write
from transforms import DataError

NETCDF = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF4"]
VARIABLES = {
    "packed": ("i2", [-32767, 0, 1200, 7], {"_FillValue": -32767, "scale_factor": 0.01, "add_offset": 273.0}),
    "marked": ("f4", [1.5, -999.5, -888, 2], {"missing_value": np.float32([-999.5, -888])}),
    "unsigned": ("i1", [-1, -56, 3, -128], {"_FillValue": -1, "_Unsigned": "true", "scale_factor": 0.5}),
    "ranged": ("i2", [-5, 0, 100, 101], {"valid_range": np.int16([0, 100]), "scale_factor": 2.0}),
    "least": ("f8", [-1, 0, 1, 2], {"valid_min": 0.0}),
    "zero": ("i4", [0, 1, 2, 0], {"_FillValue": 0}),
    "unwritten": ("f4", [1, 2], {}),
}


def netcdf(path, format_, variables):
    with netCDF4.Dataset(path, "w", format=format_) as file:
        file.createDimension("row", None)
        file.createDimension("letter", 4)
        file.site = "Oslo"
        for name, (dtype, values, attributes) in variables.items():
            axes = ("row", "letter")[: np.ndim(values)]
            variable = file.createVariable(name, dtype, axes, fill_value=attributes.get("_FillValue"))
            variable.set_auto_maskandscale(False)
            variable[: len(values)] = values
            variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})
    return path


def hdf5(path, **arrays):
    """Each with its attributes."""
    with h5py.File(path, "w") as file:
        for name, (values, attributes) in arrays.items():
            file.create_dataset(name, data=values).attrs.update(attributes)
    return path


def floats(values):
    return np.array(values, float)


@pytest.mark.parametrize("format_", NETCDF)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_netcdf_numbers_equal_its_own_librarys(tmp_path, format_):
    path = netcdf(tmp_path / "a.nc", format_, VARIABLES | {"é": ("i2", [1] * 4, {})})
    with netCDF4.Dataset(path, "a") as file:
        file["unwritten"][3] = 4
        expected = {name: each[:].astype(float).filled(np.nan) for name, each in file.variables.items()}
    assert all(np.isnan(expected[name]).any() for name in VARIABLES)
    zipped = write(tmp_path / "b.nc.gz", gzip.compress(path.read_bytes()))
    for each in (path, zipped):
        found = read(each, dict.fromkeys(expected, "number"), batch_bytes=130, in_spans=True).values
        np.testing.assert_equal({name: floats(values) for name, values in found.items()}, expected)
    whole = read(
        path, {"packed": "tensor", "site": "category", "zero": "number"}, example="file", fields={"zero": "zero[0]"}
    )
    np.testing.assert_equal(
        whole.values, {"packed": [expected["packed"].astype("f4")], "site": ["Oslo"], "zero": [None]}
    )
    listed = read(write(tmp_path / "a.csv", "x\na.nc\n"), {"x": {"type": "tensor", "key": "packed"}})
    np.testing.assert_equal(listed.values["x"], whole.values["packed"])


@pytest.mark.parametrize("format_", NETCDF[1:])
def test_netcdf_times_and_characters(tmp_path, format_):
    variables = {
        "at": ("i4", [0, 36, -1], {"_FillValue": -1, "units": "hours since 2024-02-28 00:00 -6:00"}),
        "old": ("f8", [17_522_904, 17_522_910, 17_522_916], {"units": "hours since 1-1-1 00:00:0.0"}),
        "model": ("f8", [0, 59, 365.5], {"units": "days since 2000-01-01", "calendar": "noleap"}),
        "lag": ("i4", [1, 2, 3], {"units": "seconds since start"}),
        "name": ("S1", np.array([b"oak", b"", "böj".encode()], "S4").view("S1").reshape(3, 4), {}),
        "flag": ("S1", np.array([b"A", b"B", b"A"]), {}),
    }
    features = dict.fromkeys(["at", "old", "model"], "datetime") | {
        "lag": "number",
        "name": "category",
        "flag": "category",
    }
    found = read(path := netcdf(tmp_path / "a.nc", format_, variables), features).values
    assert {name: [text[:13] + text[-1:] for text in found.pop(name)] for name in ("at", "old", "model")} == {
        "at": ["2024-02-28 06Z", "2024-02-29 18Z", ""],
        "old": ["2000-01-01 00Z", "2000-01-01 06Z", "2000-01-01 12Z"],
        "model": ["2000-01-01 00Z", "2000-03-01 00Z", "2001-01-01 12Z"],
    }
    assert found == {"lag": [1, 2, 3], "name": ["oak", "", "böj"], "flag": ["A", "B", "A"]}
    with pytest.raises(DataError, match="has no array 'row'"):
        read(path, {"row": "number"})


def test_attributes_as_people_write_them_in_hdf5(tmp_path):
    path = hdf5(
        tmp_path / "a.h5",
        wide=(np.float32([-999.9, 1]), {"missing_value": -999.9}),
        text=(np.int16([-1, 3]), {"_FillValue": "-1", "scale_factor": "0.5", "missing_value": "none"}),
        ncep=(
            np.int16([-29000, 0]),
            {"scale_factor": np.float32(0.01), "add_offset": 477.5, "valid_range": [185.0, 331]},
        ),
        beyond=(np.uint8([241, 255]), {"missing_value": -9999}),
        several=(np.int16([1, 2]), {"scale_factor": [1, 2]}),
    )
    found = read(path, dict.fromkeys(["wide", "text", "ncep", "beyond"], "number")).values
    assert found == {"wide": [None, 1], "text": [None, 1.5], "ncep": [187.5, None], "beyond": [241, 255]}
    with pytest.raises(DataError, match="scale_factor or add_offset is not one number"):
        read(path, {"several": "number"})


def test_enums_are_read_by_their_names(tmp_path):
    kind = h5py.enum_dtype({"rain": 7, "dry": 2})
    table = np.array([(2, 1.5), (7, 2.5), (9, 0)], [("sky", kind), ("mm", "f4")])
    path = hdf5(
        tmp_path / "a.h5", now=(np.array([7, 2, 9], kind), {}), grid=(np.full((3, 2), 7, kind), {}), t=(table, {})
    )
    assert read(path, {"now": "category", "sky": "category", "mm": "number", "grid": "tensor"}).values == {
        "now": ["rain", "dry", ""],
        "sky": ["dry", "rain", ""],
        "mm": [1.5, 2.5, 0],
        "grid": [[7, 7]] * 3,
    }


def test_a_transform_that_was_made_from_stored_values_still_gets_them(tmp_path):
    job = transforms.Job(
        source={"path": hdf5(tmp_path / "a.h5", x=([4], {"scale_factor": 2}))}, features={"x": "number"}
    )
    for as_stored, expected in ((True, 4), (False, 8)):
        request = Request(job.source, {"x": dataclasses.replace(job.needed_fields()["x"], as_stored=as_stored)})
        (rows,) = open_reader(list_files(job.source)[0], request).read(None)
        assert rows.columns["x"].to_pylist() == [expected]


def test_arrays_that_a_plugin_has_compressed(tmp_path):
    """They are read in another process, since importing hdf5plugin has given this one the filters."""
    plugins = ["Blosc", "Blosc2", "Zstd", "LZ4"]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in plugins:
            file.create_dataset(name, data=np.arange(400.0), **getattr(hdf5plugin, name)())
    found = f"read({str(tmp_path / 'a.h5')!r}, dict.fromkeys({plugins}, 'number')).values.values()"
    script = f"from tests.support import read; assert list({found}) == [list(range(400))] * 4"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_filter_that_is_not_known_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(4.0), compression=305, allow_unknown_filter=True)
    with pytest.raises(DataError, match="compressed by the filter 305"):
        read(tmp_path / "a.h5", {"x": "number"})


def frame():
    times = pd.to_datetime(["2024-03-31 01:30", None, "2024-07-01 12:00"])
    columns = {
        "km/h": [1.5, np.nan, 3],
        "size [cm]": [4.0, 5, 6],
        7: [1, 2, 3],
        "ripe": [True, False, True],
        "name": ["é", None, "No."],
        "at": times.as_unit("ns"),
        "local": times.tz_localize("Europe/Oslo"),
        "fixed": times.tz_localize(datetime.timezone(datetime.timedelta(hours=-5))),
    }
    return pd.DataFrame(columns).set_axis(pd.date_range("2024", periods=3, tz="Asia/Tokyo", name="day"))


STORES = [{"format": "fixed"}, {"complib": "blosc:zstd", "complevel": 5}, {"format": "table"}]
STORES += [{"format": "table", "data_columns": ["name", "local"], "complib": "blosc", "complevel": 5}]


@pytest.mark.parametrize("store", STORES, ids=str)
@pytest.mark.filterwarnings("ignore")
def test_a_pandas_frame_reads_as_the_same_frame_in_parquet(tmp_path, store):
    data = frame()
    features = dict.fromkeys(["km/h", "size [cm]", "7"], "number") | dict.fromkeys(["ripe", "name"], "category")
    features |= dict.fromkeys(["at", "local", "fixed", "day"], "datetime")
    if store.get("format") == "table":
        data = data.assign(kind=pd.Categorical(["oak", None, "elm"]), grade=pd.Categorical([30, 10, 30]))
        data = data.assign(blank=pd.Categorical([None] * 3))
        features |= {"kind": "category", "grade": "number", "blank": "number"}
    data.to_hdf(tmp_path / "a.h5", key="some/df", **store)
    data.rename(columns=str).reset_index().to_parquet(tmp_path / "a.parquet")
    found = read(tmp_path / "a.h5", features, batch_bytes=100, in_spans=True).values
    assert found == read(tmp_path / "a.parquet", features).values
    assert (found["name"], found["local"][2][:13]) == (["é", "", "No."], "2024-07-01 10")


@pytest.mark.parametrize("format_", ["fixed", "table"])
def test_several_frames_with_levels_and_series(tmp_path, format_):
    path, levels = tmp_path / "a.h5", pd.MultiIndex.from_tuples([("nose", "x"), ("nose", "y")], names=["part", None])
    pd.DataFrame([[1, 2], [3, 4]], ["a.png", "b.png"], levels).to_hdf(path, key="wide", format=format_)
    pd.DataFrame({"v": [5, 6]}, levels).to_hdf(path, key="wide/long", format=format_)
    pd.Series([7, 8], name="v").to_hdf(path, key="series", format=format_)
    fields = {"file": "wide/index", "v": "wide/long['v']", "w": "series/v"}
    features = dict.fromkeys(["nose/y", "v", "w"], "number") | dict.fromkeys(["file", "part", "level_1"], "category")
    assert read(path, features, fields=fields).values == {
        **{"nose/y": [2, 4], "v": [5, 6], "w": [7, 8]},
        **{"file": ["a.png", "b.png"], "part": ["nose", "nose"], "level_1": ["x", "y"]},
    }
    with pytest.raises(DataError, match="has no array 'v'"):
        read(path, {"v": "number"})


@pytest.mark.filterwarnings("ignore")
def test_columns_of_objects(tmp_path):
    columns = {
        "mixed": ["a", np.int64(3), pd.NA],
        "vector": [np.float32([1, 2]), np.float32([3, 4]), [5, 6]],
        "day": [datetime.date(2024, 2, 29), pd.NaT, None],
        "price": [decimal.Decimal("1.25"), np.nan, 2],
    }
    pd.DataFrame(columns, dtype=object).assign(week=pd.period_range("2024", periods=3)).to_hdf(
        tmp_path / "a.h5", key="df"
    )
    found = read(
        tmp_path / "a.h5", {"mixed": "category", "vector": "tensor", "day": "datetime", "price": "number"}
    ).values
    assert [day[:10] for day in found.pop("day")] == ["2024-02-29", "", ""]
    assert found == {"mixed": ["a", "3", ""], "vector": [[1, 2], [3, 4], [5, 6]], "price": [1.25, None, 2]}
    with pytest.raises(DataError, match="holds periods"):
        read(tmp_path / "a.h5", {"week": "number"})


@pytest.mark.filterwarnings("ignore")
def test_no_code_in_a_frames_pickles_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    pd.DataFrame({"x": [1.0], "odd": [MakesAFolder()]}).to_hdf(tmp_path / "a.h5", key="df")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["df/axis1"].attrs["name"] = np.bytes_(pickle.dumps(MakesAFolder(), 0))
    assert read(tmp_path / "a.h5", {"x": "number"}).values == {"x": [1]}
    with pytest.raises(DataError, match="pickled mkdir objects, which are never loaded"):
        read(tmp_path / "a.h5", {"odd": "category"})
    assert not (tmp_path / "ran").exists()


def mat(path, **variables):
    """As MATLAB 7.3 lays them out. A list is a cell array of one column."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def store(name, value):
            if isinstance(value, list):
                cells = [[store(f"#refs#/{name}{place}", cell).ref for place, cell in enumerate(value)]]
                data, kind = np.array(cells, h5py.ref_dtype), "cell"
            elif (value := np.asarray(value)).dtype.kind == "U":
                data, kind = np.array([list(map(ord, row)) for row in value.ravel()], "u2").T, "char"
            else:
                data, kind = (value.T.astype("u1"), "logical") if value.dtype == bool else (value.T, "double")
            file[name] = data if data.size else np.uint64(data.shape[::-1])
            file[name].attrs.update({"MATLAB_class": np.bytes_(kind)} | ({} if data.size else {"MATLAB_empty": 1}))
            return file[name]

        for name, value in variables.items():
            store(name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def test_matlabs_variables_have_the_shapes_that_it_shows(tmp_path):
    cube, steps = np.arange(24.0).reshape(3, 4, 2), [np.ones((2, 2)), np.zeros((0, 0)), np.arange(6.0).reshape(3, 2)]
    variables = {"cube": cube, "row": [[1.0, 2, 3]], "ok": [[True], [False], [True]], "name": ["elm ", "böj ", "pine"]}
    path = mat(tmp_path / "a.mat", **{k: np.array(v) for k, v in variables.items()}, tags=["a", "bc", ""], steps=steps)
    features = {"cube": "tensor", "row": "number", "steps": {"type": "tensor", "shape": [None, 2]}, "last": "number"}
    features |= dict.fromkeys(["ok", "name", "tags"], "category")
    assert read(path, features, batch_bytes=100, in_spans=True, fields={"last": "cube[:, 3, 0]"}).values == {
        **{"cube": cube.reshape(3, 8).tolist(), "last": cube[:, 3, 0].tolist(), "row": [1, 2, 3]},
        **{"ok": ["true", "false", "true"], "name": ["elm", "böj", "pine"], "tags": ["a", "bc", ""]},
        "steps": [[1] * 4, [], list(range(6))],
    }
    assert read(path, {"row": "tensor"}).values == {"row": [[1, 2, 3]]}
    listed = read(write(tmp_path / "a.csv", "x\na.mat\n"), {"x": {"type": "tensor", "key": "cube", "shape": [3, 4, 2]}})
    assert listed.values["x"] == [cube.ravel().tolist()]
    with pytest.raises(DataError, match="has no rows"):
        read(mat(tmp_path / "b.mat", x=np.zeros((0, 3))), {"x": "tensor"})


def test_relatives_that_are_not_read_are_named_with_a_cure(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": np.eye(2)})
    netcdf(tmp_path / "a.nc", "NETCDF3_64BIT_DATA", VARIABLES)
    write(tmp_path / "a.hdf", b"\x0e\x03\x13\x01" + bytes(99))
    write(tmp_path / "cut.nc", netcdf(tmp_path / "b.nc", NETCDF[0], VARIABLES).read_bytes()[:-9])
    for name, cure in (
        ("a.mat", "-v7.3"),
        ("a.nc", "nccopy -k nc4"),
        ("a.hdf", "HDF4"),
        ("cut.nc", "that it is whole"),
    ):
        with pytest.raises(DataError, match=f"{name} cannot be read.*{cure}"):
            read(tmp_path / name, {"x": "number"})


@pytest.fixture
def clips(tmp_path):
    with h5py.File(tmp_path / "clips.h5", "w") as file:
        file["settings/gain"] = 3
        for number in range(1, 13):
            group = file.create_group(f"{'ann' if number < 12 else 'bob'}/clip{number}")
            group["signal"] = np.full((1 + number % 3, 2), number, "i2")
            group["signal"].attrs.update({"scale_factor": 0.5, "rate": number})
            if number != 2:
                group.attrs["label"] = ("no", np.bytes_("yes"))[number % 2]
        file["ann/loop"] = h5py.SoftLink("/ann")
        file["elsewhere"] = h5py.ExternalLink("none.h5", "/")
    return tmp_path / "clips.h5"


@pytest.mark.parametrize("in_spans", [False, True])
def test_a_group_for_each_example(clips, in_spans):
    features = {"signal": "tensor", "rate": "number"} | dict.fromkeys(["label", "group", "parent"], "category")
    options = {"example": "group", "fields": {"rate": "signal@rate", "label": "@label"}}
    table, numbers = read(clips, features, 9000, in_spans, **options), range(1, 13)
    assert table.lines == list(numbers)
    assert table.values == {
        "signal": [[number / 2] * 2 * (1 + number % 3) for number in numbers],
        "rate": list(numbers),
        "label": ["yes", "", *["yes", "no"] * 5],
        "group": [f"clip{number}" for number in numbers],
        "parent": ["ann"] * 11 + ["bob"],
    }


def test_faults_of_groups(clips):
    table = read(clips, {"x": "number"}, example="group", fields={"x": "signal[1, 0]"})
    assert {row: fault.value for row, fault in table.faults.items()} == {
        **{row: f"ann/clip{row}" for row in (3, 6, 9)},
        12: "bob/clip12",
    }
    with pytest.raises(DataError, match=r"ann/clip1.* has no array 'lable'"):
        read(clips, {"signal": "tensor", "lable": "category"}, example="group")
    with pytest.raises(transforms.JobError, match="given the answer"):
        read(clips, {"signal": "tensor"}, heads={"y": "regression"}, example="group", fields={"y": "signal[0, 0]"})


def test_init_finds_groups_and_attributes(clips):
    for label in ("label", "@label", "parent"):
        draft = draft_job([str(clips)], label, {})
        assert (draft.parts[0]["example"], draft.used[0].options) == ("group", {"type": "tensor", "shape": [None, 2]})
    for number in range(8):
        with h5py.File(clips.with_name(f"{number}.hdf5"), "w") as file:
            file["x"], file.attrs["kind"] = np.arange(3.0) * number, "ab"[number % 2]
    draft = draft_job([str(clips.with_name("*.hdf5"))], "kind", {})
    assert (draft.parts[0]["example"], [entry.field for entry in draft.used]) == ("file", ["x"])
