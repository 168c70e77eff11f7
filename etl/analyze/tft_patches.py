"""The private names of tf.Transform that are replaced while a pipeline is built, for lack of public ones.

- Its way from Arrow to tensors, `TensorAdapter`, makes a Python object of each text, which keeps all other workers
  waiting. `AnalyzeDataset` takes no other adapter.
- The local runner holds the batches while they wait for the graph. Here they are references, which are loaded then.
- Its steps hand each other paths of SavedModels, and open them with TensorFlow's file layer, which has no S3 and
  ignores Beam's options. Here they hand on URLs, and each step works on a local copy.
- A worker that only runs a graph does not import tensorflow-text, whose operations a tokenizer may have.

`tests/etl/test_tft_patches.py` fails when any of these names changes, or when a reason no longer holds.
"""

import contextlib
import tempfile
import threading
import uuid
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from etl.analyze.training_rows import TrainingRows
from etl.tft_import import tft_beam, tft_common, tft_impl
from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy
from fullpass_common.patching import replaced
from transforms.artifacts.graph import to_tensor
from transforms.artifacts.operations import register_operations

_create_saved_model = tft_impl._create_v2_saved_model
_infer_metadata = tft_impl._infer_metadata_from_saved_model
_building = threading.Lock()


@contextlib.contextmanager
def tft_context(folder: str) -> Iterator[None]:
    """In place of `tft_beam.Context(temp_dir=folder)`."""
    visitor = tft_common.ConstructBeamPipelineVisitor
    arguments = visitor.ExtraArgs
    with _building, contextlib.ExitStack() as stack:
        stack.enter_context(replaced(tft_impl, _RunMetaGraphDoFn=_RunGraph))
        if storage.is_url(url := folder):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fullpass-"))
            on_copies = {"_create_v2_saved_model": _create_and_upload, "_infer_metadata_from_saved_model": _infer}
            stack.enter_context(replaced(tft_impl, **on_copies))
            stack.enter_context(
                replaced(visitor, ExtraArgs=lambda **given: arguments(**given | {"base_temp_dir": url}))
            )
        stack.enter_context(tft_beam.Context(temp_dir=folder))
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


def _infer(url: str, use_tf_compat_v1: bool) -> Any:
    with LocalCopy(url) as path:
        return _infer_metadata(path, use_tf_compat_v1)


class _RunGraph(tft_impl._RunMetaGraphDoFn):
    def process(self, reference: Any, saved_model_dir: str) -> Iterator[dict[str, Any]]:
        for batch in TrainingRows.of(reference).batches():
            yield from super().process(batch, saved_model_dir)

    def _make_feed_dict(self, batch: Any) -> dict[str, Any]:
        """A field that was not loaded is a text that the analysis takes as tokens."""
        specs = self._tensor_adapter.TypeSpecs()
        loaded = {name: to_tensor(batch[name], specs[name].shape[1:]) for name in batch.column_names}
        return dict.fromkeys(specs, tf.zeros([0], tf.string)) | loaded

    def _make_graph_state(self, url: str) -> Any:
        files = LocalCopy(url)
        register_operations(files.path)
        state = super()._make_graph_state(files.path)
        state.saved_model_dir, state.files = url, files
        return state
