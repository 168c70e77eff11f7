"""Lets tf.Transform take staged rows as they are, and work in a folder on an object store.

Its own way from Arrow to tensors makes a Python object of each text, and so keeps all other workers waiting. Its steps
hand each other paths of SavedModels, and open them through TensorFlow's own file layer, which reaches few stores. Here
they hand on URLs, and each step works on a local copy. This replaces a few of its private names while a pipeline is
built, so it holds for the one minor version that fullpass allows.
"""

import contextlib
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from etl.transform_library import tft_beam, tft_common, tft_impl
from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy
from transforms.artifacts.graph import to_tensor

_create_saved_model = tft_impl._create_v2_saved_model
_infer_metadata = tft_impl._infer_metadata_from_saved_model
_building = threading.Lock()


@contextlib.contextmanager
def working_in(folder: str, read_again: Callable[[], Any]) -> Iterator[None]:
    """In place of `tft_beam.Context(temp_dir=folder)`. Each phase after the first takes its rows from `read_again`,
    so that no runner has to hold them while it waits for the phase before."""
    visitor = tft_common.ConstructBeamPipelineVisitor
    arguments = visitor.ExtraArgs
    with _building, contextlib.ExitStack() as stack:
        if storage.is_url(url := folder):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fullpass-"))
            for owner, name, replacement in (
                (visitor, "ExtraArgs", lambda **given: arguments(**given | {"base_temp_dir": url})),
                (tft_impl, "_create_v2_saved_model", _create_and_upload),
                (tft_impl, "_infer_metadata_from_saved_model", _infer_from_a_copy),
            ):
                stack.enter_context(mock.patch.object(owner, name, replacement))
        stack.enter_context(mock.patch.object(tft_impl, "_RunMetaGraphDoFn", _RunGraph))
        stack.enter_context(mock.patch.object(tft_impl.deep_copy, "deep_copy", lambda _: read_again()))
        stack.enter_context(tft_beam.Context(temp_dir=folder, use_deep_copy_optimization=True))
        yield


def _create_and_upload(results: dict[str, Any] | None, url: str, *arguments: Any) -> str:
    """Of the analyzers' `results`, a vocabulary's is the URL of its file."""
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:

        def fetched(result: Any) -> Any:
            path = result.numpy() if result.dtype == tf.string and not result.shape.rank else b""
            if not path.startswith(f"{url}/".encode()):
                return result
            storage.copy(path.decode(), local := folder + path.decode().removeprefix(url))
            return tf.constant(local)

        results = results and {name: fetched(result) for name, result in results.items()}
        storage.copy_folder(_create_saved_model(results, folder, *arguments), saved := f"{url}/{uuid.uuid4().hex}")
    return saved


def _infer_from_a_copy(url: str, use_tf_compat_v1: bool) -> Any:
    with LocalCopy(url) as path:
        return _infer_metadata(path, use_tf_compat_v1)


class _RunGraph(tft_impl._RunMetaGraphDoFn):
    def _make_feed_dict(self, batch: Any) -> dict[str, Any]:
        specs = self._tensor_adapter.TypeSpecs()
        return {name: to_tensor(batch[name], spec.shape[1:]) for name, spec in specs.items()}

    def _make_graph_state(self, url: str) -> Any:
        files = LocalCopy(url)
        state = super()._make_graph_state(files.path)
        state.saved_model_dir, state.files = url, files
        return state
