"""One array from the bytes of a file: `.npy`, HDF5 and its relatives, or a serialized tensor."""

import io
import math
import re
import tokenize

import numpy as np

from etl.formats.decoding import contents
from fullpass_common.errors import listed, quoted
from transforms import limits

_NPY = b"\x93NUMPY"
_OTHER_FILES = (b"\x89HDF\r\n\x1a\n", b"MATLAB 7.3", b"MATLAB 5.0", *contents.CLASSIC_NETCDF)
_TENSOR = re.compile(rb"(?s)\x08[\x01-\x17]\x12(\x00|.{1,2}\x12)")
"""How a TensorProto begins: its type, and then its shape."""


def described_array(content: bytes, key: str | None = None, as_stored: bool = False) -> np.ndarray | None:
    """None for bytes that do not say what they hold. Raises ValueError with the reason why it cannot be read."""
    if content.startswith(_NPY):
        return _npy_array(content)
    return hdf5_array(content, key, as_stored) if content.startswith(_OTHER_FILES) else serialized_tensor(content)


def serialized_tensor(content: bytes) -> np.ndarray | None:
    """What `tf.io.serialize_tensor` wrote, if that is what these bytes are."""
    if not _TENSOR.match(content):
        return None
    # TensorBoard has TensorFlow's own definitions, and takes a fraction of the time to import.
    import ml_dtypes
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto import tensor_pb2, types_pb2
    from tensorboard.util import tensor_util

    try:
        tensor = tensor_pb2.TensorProto.FromString(content)
    except DecodeError:
        # Bare numbers may begin as the type does, but hardly go on as a shape with a first axis.
        if re.match(rb"(?s).{3}[\x04-\x40]\x12[\x02-\x06]\x08", content):
            raise ValueError("its serialized tensor is cut short") from None
        return None
    size = tensor.ByteSize()
    tensor.DiscardUnknownFields()
    if not size == tensor.ByteSize() == len(content):
        return None
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    if not tensor.tensor_content:  # one value may stand for all
        _check_size(8 * math.prod(shape), len(content))
    if tensor.dtype == types_pb2.DT_BFLOAT16:
        return np.frombuffer(tensor.tensor_content, ml_dtypes.bfloat16).reshape(shape).astype(np.float32)
    try:
        return tensor_util.make_ndarray(tensor)
    except (TypeError, KeyError):
        raise ValueError("its serialized tensor does not hold numbers") from None


def hdf5_array(content: bytes, key: str | None, as_stored: bool = False) -> np.ndarray:
    try:
        with contents.open_arrays(io.BytesIO(content), contents.Use(as_stored=as_stored)) as arrays:
            name = key.strip("/") if key else next(iter(arrays)) if len(arrays) == 1 else None
            if name not in arrays:
                raise ValueError(f"`key` is {key and quoted(key)}, and its file has {listed(arrays, 8)}")
            if obstacle := arrays[name].obstacle:
                raise ValueError(obstacle)
            if arrays[name].dtype.kind not in "fiub":
                raise ValueError(f"it holds {arrays[name].dtype}, not numbers")
            _check_size(arrays[name].nbytes, len(content))
            return arrays[name][()]
    except contents.OtherFormatError as refusal:
        raise ValueError(str(refusal)) from None
    except OSError:
        raise ValueError("it is not a whole .npy, HDF5 or NetCDF file; see `dtype` and `decode`") from None


def _npy_array(content: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (MemoryError, SyntaxError, TypeError, OverflowError, EOFError, tokenize.TokenError):
        raise ValueError("it is not a whole .npy file") from None


def _check_size(array_bytes: int, file_bytes: int) -> None:
    if why := limits.too_large(array_bytes):
        raise ValueError(f"its array {why}")
    if limits.unpacks_too_far(array_bytes, file_bytes):
        raise ValueError(f"its array unpacks to more than {limits.UNPACKED_RATIO:,} times its file's size")
