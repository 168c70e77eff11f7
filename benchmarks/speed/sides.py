"""The programs that are timed, each in a process of its own, which imports only what it needs.

usage: sides.py NAME ARGUMENT...
"""

import csv
import http.client
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Iterable
from typing import Any

_BATCH = 1024
_EPOCHS = 3


def load_dataset(out: str) -> dict[str, Any]:
    import trainer

    return _consumed(inputs["n3"] for inputs, _, _ in trainer.load_dataset(out, "train", _BATCH, shuffle=True))


def one_by_one(out: str) -> dict[str, Any]:
    import tensorflow as tf

    with open(f"{out}/data/manifest.json") as file:
        manifest = json.load(file)
    spec = {key: tf.io.FixedLenFeature(entry["shape"], entry["dtype"]) for key, entry in manifest["records"].items()}
    records = tf.data.TFRecordDataset([f"{out}/data/{name}" for name in manifest["splits"]["train"]["files"]])
    batches = records.map(lambda record: tf.io.parse_single_example(record, spec)).shuffle(10_000).batch(_BATCH)
    return _consumed(batch["n3"] for batch in batches)


def _consumed(columns: Iterable[Any]) -> dict[str, Any]:
    rows = squares = 0
    for column in (each.numpy() for each in columns):
        rows, squares = rows + len(column), squares + column @ column
    return {"rows": rows, "mean_square": float(squares / rows)}


def epoch(out: str, is_cached: bool = False) -> dict[str, Any]:
    """The time of an epoch's training steps, after the first epoch, which traces the model and fills the cache."""
    from fullpass_common.terminal.console import tune_process

    tune_process()  # as `fullpass train` does
    import keras

    from trainer.fit import fitting
    from trainer.fit.checkpoints import Checkpoints
    from trainer.fit.devices import find_devices
    from trainer.models.building import build_model
    from transforms.artifacts.prepared import Prepared

    starts, ends = [], []
    clock = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: starts.append(time.perf_counter()))
    clock.on_test_begin = lambda *_: ends.append(time.perf_counter())
    if is_cached:
        batches = fitting.batches
        fitting.batches = lambda *arguments, **options: batches(*arguments, **options).cache()
    prepared = Prepared(out)
    job = prepared.job_with([f"train.epochs={_EPOCHS}"])
    model, checkpoints = build_model(prepared, job), Checkpoints(f"{out}/unused", prepared, job, None)
    fitted = fitting.Fitting(model, lambda: model, prepared, job, find_devices()).run(
        checkpoints, None, watchers=[clock]
    )
    seconds = statistics.median(end - start for start, end in zip(starts[1:], ends[1:], strict=True))
    return {"seconds": seconds, "losses": fitted.history["loss"]}


def cached_epoch(out: str) -> dict[str, Any]:
    return epoch(out, is_cached=True)


def call_the_export(export: str, table: str) -> dict[str, Any]:
    import tensorflow as tf

    serve = (loaded := tf.saved_model.load(export)).signatures["serving_default"]
    start = time.perf_counter()
    import pandas as pd

    specs = serve.structured_input_signature[1]
    batches = [
        {name: tf.constant(rows[name].to_numpy(spec.dtype.as_numpy_dtype)) for name, spec in specs.items()}
        for rows in pd.read_csv(table, chunksize=8 * _BATCH)
    ]
    seconds = time.perf_counter() - start
    answers = [{name: values.numpy() for name, values in serve(**batch).items()} for batch in batches]
    del loaded
    mean = sum(each["spent"].sum() for each in answers) / sum(len(each["spent"]) for each in answers)
    return {"mean": float(mean), "seconds_to_get_the_batches": seconds}


def call_on_rows(export: str, table: str) -> dict[str, Any]:
    """From Python's values to NumPy's, one row at a time."""
    import tensorflow as tf

    serve = (loaded := tf.saved_model.load(export)).signatures["serving_default"]
    types = {name: spec.dtype for name, spec in serve.structured_input_signature[1].items()}

    def answer(row: dict[str, Any]) -> float:
        outputs = serve(**{name: tf.constant([row[name]], dtype) for name, dtype in types.items()})
        return float({name: values.numpy() for name, values in outputs.items()}["spent"][0])

    found = _one_at_a_time(answer, table)
    del loaded
    return found


def call_an_empty_model(export: str, table: str) -> dict[str, Any]:
    """With the export's arguments, and as many outputs. This is what TensorFlow's Python takes for any call."""
    import tensorflow as tf

    serve = tf.saved_model.load(export).signatures["serving_default"]
    names, specs = list(serve.structured_outputs), serve.structured_input_signature[1]
    (root := tf.Module()).answer = tf.function(lambda row: dict.fromkeys(names, row["n0"]), [specs])
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(root, folder, root.answer)
        return call_on_rows(folder, table)


def request_rows(url: str, table: str) -> dict[str, Any]:
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)

    def answer(row: dict[str, Any]) -> float:
        connection.request("POST", parts.path, json.dumps({"instances": [row]}).encode())
        return json.load(connection.getresponse())["predictions"][0]["spent"]

    return _one_at_a_time(answer, table)


def _one_at_a_time(answer: Callable[[dict[str, Any]], float], table: str) -> dict[str, Any]:
    """The median time."""
    with open(table) as file:
        rows = [
            {name: cell if name.startswith("c") else float(cell or "nan") for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]
    answers, ends = [], []
    for row in rows:
        answers.append(answer(row))
        ends.append(time.perf_counter())
    return {"seconds": statistics.median(b - a for a, b in itertools.pairwise(ends)), "mean": statistics.mean(answers)}


def copy_a_matrix(path: str, target: str) -> dict[str, Any]:
    """Reads it twice, as for statistics and then for records, and writes its bytes once."""
    import h5py

    with h5py.File(path) as file, open(target, "wb") as copy:
        matrix = file["data"]
        for is_writing in (False, True):
            for start in range(0, len(matrix), 50_000):
                block = matrix[start : start + 50_000]
                if is_writing:
                    copy.write(block)
        return {"bytes": copy.tell(), "expected": matrix.nbytes}


if __name__ == "__main__":
    print("result:", json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    os._exit(0)  # as fullpass's own commands end
