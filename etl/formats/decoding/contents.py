"""The arrays in an HDF5, NetCDF or MATLAB file, by path. Its first bytes tell which of these it is."""

import contextlib
import dataclasses
import io
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from typing import IO, Any

import numpy as np

from etl.formats.decoding import cf, frames, matlab
from etl.formats.decoding.views import FAULTS, View, damage_as_os_error, text_of

CLASSIC_NETCDF = (b"CDF\x01", b"CDF\x02")
_NOT_READ = {
    b"MATLAB 5.0": "it is in MATLAB's older format. Save it with `save(..., '-v7.3')`, or convert it with SciPy",
    b"\x0e\x03\x13\x01": "it is HDF4. Convert it with `h4toh5` or `nccopy`",
    b"CDF\x05": "it is in NetCDF's 64-bit data format. Convert it with `nccopy -k nc4`",
}
_NAMED_AS_A_DIMENSION = "_nc4_non_coord_"
_MAX_LINK_STEPS = 256


class OtherFormatError(Exception):
    """A relative of the formats that are read. The message names it, and says how to convert it."""


@dataclasses.dataclass(frozen=True)
class Use:
    """What the caller wants of a file, as far as that shapes its arrays."""

    is_one_example: bool = True
    attributes: Collection[str] | None = ()
    """Those to count as arrays, as `@name` or `array@name`. None is all of the file's or the group's own."""
    as_matrices: Collection[str] = ()
    """MATLAB's variables that keep their shape even if it is 1 x N."""
    reads_frames: bool = False
    """Whether pandas's frames are taken apart into their columns."""
    as_stored: bool = False


@contextlib.contextmanager
def open_arrays(source: str | IO[bytes], use: Use) -> Iterator[dict[str, View]]:
    """From a local path, or a stream that can seek."""
    if first_bytes(source).startswith(CLASSIC_NETCDF):
        with _open_classic(source) as file:
            yield _classic_arrays(file, use)
    else:
        with open_hdf5(source) as file:
            yield arrays_in(file, use)


def first_bytes(source: str | IO[bytes]) -> bytes:
    with open(source, "rb") if isinstance(source, str) else contextlib.nullcontext(source) as stream:
        head = stream.read(16)
        stream.seek(0)
    return head


def open_hdf5(source: str | IO[bytes]) -> Any:
    import h5py
    import hdf5plugin  # noqa: F401  importing it gives HDF5 the filters Blosc, Zstd, LZ4 and others

    head = first_bytes(source)
    if refusal := next((why for magic, why in _NOT_READ.items() if head.startswith(magic)), None):
        raise OtherFormatError(refusal)
    with damage_as_os_error():
        return h5py.File(source, "r")


def arrays_in(group: Any, use: Use) -> dict[str, View]:
    """All below an HDF5 group. Links to other files are not followed, and data that lies in them is left out."""
    import h5py

    items: dict[str, Any] = {"": group}

    def note(name: str | bytes, link: Any) -> None:
        if isinstance(name, str) and (isinstance(link, h5py.HardLink) or stays_inside(group, name)):
            items[name] = group.get(name)

    with damage_as_os_error():
        group.visititems_links(note)
        datasets = {name: item for name, item in items.items() if _can_be_read(item)}
        if use.as_stored:
            return {name: View.of(dataset) for name, dataset in datasets.items()}
        arrays: dict[str, View] = {}
        for name, item in items.items():
            if isinstance(item, h5py.Group):
                arrays |= _as_a_whole(name, item, datasets, use)
            elif name in datasets and not _is_a_dimension(item):
                try:
                    view = _decoded(item, use, name not in use.as_matrices)
                except (OSError, *FAULTS) as error:  # which does no harm to the other arrays
                    view = View.unreadable(f"its attributes are damaged: {error}")
                arrays[name.replace(_NAMED_AS_A_DIMENSION, "")] = view
        return arrays | _attributes({name: item.attrs for name, item in items.items() if item is not None}, use)


def _as_a_whole(path: str, group: Any, datasets: dict[str, Any], use: Use) -> dict[str, View]:
    """The arrays of a group that is one thing, such as a data frame. Its parts are taken out of `datasets`."""
    is_frame = use.reads_frames and "pandas_type" in group.attrs and text_of(group.attrs["pandas_type"]) in frames.KINDS
    is_sparse = "MATLAB_sparse" in group.attrs
    if not (is_frame or is_sparse or path in matlab.OWN_GROUPS):
        return {}
    prefix = f"{path}/".lstrip("/")
    # One frame may be stored below another.
    others = tuple(f"{prefix}{name}/" for name in group if name != "meta") if is_frame else ()
    inside = [
        name for name in datasets if name.startswith(prefix) and (not name.startswith(others) or "/_i_table/" in name)
    ]
    parts = {name.removeprefix(prefix): datasets.pop(name) for name in inside}
    if is_sparse:
        return {path: View.unreadable("it is a sparse matrix; save it after `full`")}
    if not is_frame or not parts:
        return {}
    try:
        return {prefix + name: view for name, view in frames.columns_in(group, parts).items()}
    except (OSError, *FAULTS) as error:
        obstacle = next(filter(None, map(_missing_filter, parts.values())), f"its data frame is damaged: {error}")
        return {path: View.unreadable(obstacle)}


def _is_a_dimension(dataset: Any) -> bool:
    """NetCDF 4 keeps an array without values for each one that has no coordinates."""
    return "NAME" in dataset.attrs and text_of(dataset.attrs["NAME"]).startswith("This is a netCDF dimension")


def _decoded(dataset: Any, use: Use, turn_vector: bool) -> View:
    import h5py

    view, attributes, dtype = View.of(dataset), dataset.attrs, dataset.dtype
    if obstacle := _missing_filter(dataset):
        return View.unreadable(obstacle, dataset.shape)
    if "MATLAB_class" in attributes or (h5py.check_ref_dtype(dtype) and "MATLAB_class" in dataset.parent.attrs):
        return matlab.variable(dataset, _can_be_read, turn_vector)
    if dtype.kind in "iuf":
        # NetCDF 4 tells HDF5 its default fill value, unless filling is turned off.
        has_fill = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        fill = cf.default_fill(dtype) if has_fill and dataset.fillvalue == cf.default_fill(dtype) else None
        view = cf.numbers(view, attributes, fill) if fill or len(attributes) else view
    elif dtype == "S1" and "DIMENSION_LIST" in attributes:
        view = _characters(view, attributes, use)
    # A grid of codes, such as a cloud mask, can only be a tensor.
    return _with_names(view, dtype) if view.shape[1:] in ((), (1,)) and not view.obstacle else view


def _with_names(view: View, dtype: np.dtype) -> View:
    """An enum by the names of its values, also where it is a column of a table."""
    import h5py

    if members := h5py.check_enum_dtype(dtype):
        codes, names = zip(*sorted((code, text_of(name)) for name, code in members.items()), strict=True)
        return view.looked_up(np.array(codes), np.array(names))
    if not any(h5py.check_enum_dtype(dtype[column]) for column in dtype.names or ()):
        return view

    def named(rows: np.ndarray) -> np.ndarray:
        columns = {
            name: np.ma.filled(_with_names(View.of(rows[name]), dtype[name])[()], "") for name in dtype.names or ()
        }
        result = np.empty(rows.shape, [(name, each.dtype, dtype[name].shape) for name, each in columns.items()])
        for name, each in columns.items():
            result[name] = each
        return result

    return view.then(named, named(np.empty(0, dtype)).dtype)


def _characters(view: View, attributes: Mapping[str, Any], use: Use) -> View:
    """Where the first axis counts examples, a lone axis of characters holds one for each."""
    return cf.texts(view, attributes) if len(view.shape) > (0 if use.is_one_example else 1) else view


def _attributes(owners: Mapping[str, Mapping[str, Any]], use: Use) -> dict[str, View]:
    found = {}
    for selector in (f"@{name}" for name in owners[""]) if use.attributes is None else use.attributes:
        owner, _, name = selector.rpartition("@")
        if name in owners.get(owner, ()):
            with contextlib.suppress(OSError, TypeError):  # NumPy lacks some of HDF5's types
                value = np.asarray(owners[owner][name])
                # NetCDF stores even one number as a list.
                if value.dtype.kind != "O" or all(isinstance(cell, str | bytes) for cell in value.flat):
                    found[selector] = View.of(value.reshape(()) if value.size == 1 else value)
    return found


def _missing_filter(dataset: Any) -> str | None:
    import h5py

    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return f"it is compressed by the filter {text_of(name) or code}; store it with gzip, Blosc or Zstd"
    return None


def _can_be_read(item: Any) -> bool:
    import h5py

    with contextlib.suppress(TypeError, ValueError):  # NumPy lacks some of HDF5's types
        is_an_array = isinstance(item, h5py.Dataset) and item.dtype is not None and item.shape is not None
        return is_an_array and not (item.external or item.is_virtual)
    return False


def stays_inside(group: Any, name: str) -> bool:
    """Whether a path leads to something in this file. It goes step by step, since HDF5 would open any other file."""
    import h5py

    steps = name.split("/")
    for _ in range(_MAX_LINK_STEPS):
        if not steps:
            return True
        if (step := steps.pop(0)) in ("", "."):
            continue
        link = group.get(step, getlink=True) if isinstance(group, h5py.Group) else None
        if isinstance(link, h5py.SoftLink):
            group, steps = group.file if link.path.startswith("/") else group, link.path.split("/") + steps
        elif isinstance(link, h5py.HardLink):
            group = group[step]
        else:
            return False
    return False


@contextlib.contextmanager
def _open_classic(source: str | IO[bytes]) -> Iterator[Any]:
    """SciPy either maps a local file or loads all of it, so an object on a store is copied first."""
    from scipy.io import netcdf_file

    with contextlib.ExitStack() as stack:
        if not isinstance(source, str | io.BytesIO | io.BufferedRandom):
            shutil.copyfileobj(source, source := stack.enter_context(tempfile.TemporaryFile()))
            source.seek(0)
        with damage_as_os_error():
            file = stack.enter_context(netcdf_file(source, mmap=not isinstance(source, io.BytesIO)))
        yield file


def _classic_arrays(file: Any, use: Use) -> dict[str, View]:
    """They copy what they read and hold no part of the mapped file, which could otherwise not be closed."""

    def decoded(name: str) -> View:
        data, attributes = file.variables[name].data, file.variables[name]._attributes
        view = View(data.shape, data.dtype, lambda rows: np.array(file.variables[name].data[rows]), data.nbytes)
        is_text = data.dtype.kind == "S"
        return (
            _characters(view, attributes, use) if is_text else cf.numbers(view, attributes, cf.default_fill(data.dtype))
        )

    with damage_as_os_error():
        # SciPy decodes names as Latin-1, and NetCDF writes them as UTF-8.
        names = {name.encode("latin-1").decode(errors="replace"): name for name in file.variables}
        owners = {"": file._attributes} | {name: file.variables[own]._attributes for name, own in names.items()}
        return {name: decoded(own) for name, own in names.items()} | _attributes(owners, use)
