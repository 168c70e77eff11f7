"""The other runtimes, and what each can take. This needs no TensorFlow."""

import dataclasses
import importlib.util

from fullpass_common.errors import DataError, JobError, listed, quoted
from fullpass_common.files import storage

MARK = "fullpass_export"
"""In each file that we write, so that no other is replaced."""


@dataclasses.dataclass(frozen=True)
class Runtime:
    name: str
    """Of the format, and of the extra."""
    title: str
    file: str
    needs: tuple[str, ...]
    takes_text: bool
    has_float64: bool

    def path_in(self, out: str) -> str:
        path = f"{out}/{self.file}"
        if storage.exists(path) and MARK.encode() not in storage.read_bytes(path):
            raise DataError(f"{storage.shown(path)} was not written by fullpass, and would be replaced. Move it.")
        return path


RUNTIMES = {
    "onnx": Runtime("onnx", "ONNX", "model.onnx", ("onnxruntime", "tf2onnx"), takes_text=True, has_float64=True),
    "litert": Runtime("litert", "LiteRT", "model.tflite", ("ai_edge_litert",), takes_text=False, has_float64=False),
}


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise JobError(f"the format {quoted(name)} is not known. Choose from {listed(RUNTIMES)}.")
    if not all(map(importlib.util.find_spec, RUNTIMES[name].needs)):
        raise JobError(f"--format {name} needs more packages. Install them: pip install 'fullpass[{name}]'")
    return RUNTIMES[name]
