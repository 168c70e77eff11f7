"""Helpers that read fullpass's results with stock TensorFlow, and its sources without Beam."""

import dataclasses
import json
import re
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import requests

import etl
import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.reading import probe_source
from fullpass_common.files import storage

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


@dataclasses.dataclass
class Run:
    out: Path
    manifest: dict
    frame: pd.DataFrame | None = None

    @classmethod
    def fetched(cls, url, folder):
        storage.copy_folder(url, str(folder))
        return cls(folder, json.loads((folder / "data/manifest.json").read_text()))

    def files(self, split):
        return [str(self.out / "data" / name) for name in self.manifest["splits"][split]["files"]]

    def serialized(self, split):
        import tensorflow as tf

        compression = "GZIP" if self.manifest["compression"] == "gzip" else ""
        return np.concatenate(list(tf.data.TFRecordDataset(self.files(split), compression).batch(10**5)))

    def records(self, split):
        """A split's stored values, parsed by the feature spec that tf.Transform gives."""
        import tensorflow as tf
        import tensorflow_transform as tft

        spec = tft.TFTransformOutput(str(self.out / "data" / self.manifest["transform_graph"]))
        parsed = tf.io.parse_example(self.serialized(split), spec.transformed_feature_spec())
        found = {
            key: tf.RaggedTensor.from_sparse(value).to_list() if isinstance(value, tf.SparseTensor) else value.numpy()
            for key, value in parsed.items()
        }
        for key, how in ((key, entry.get("packed")) for key, entry in self.manifest["records"].items()):
            if how:
                contents = map(zlib.decompress, found[key]) if how.get("zlib") else found[key]
                rows = [np.frombuffer(each, how["dtype"]).astype(how["as"]) for each in contents]
                found[key] = rows if None in how["shape"] else np.reshape(rows, (-1, *how["shape"]))
        return found

    def rows(self, split):
        """The source rows of a split, in the order of its records."""
        return self.frame.iloc[self.records(split)["id"].astype(int)]

    def rejected(self):
        files = self.manifest["rejected_files"]
        return [json.loads(line) for name in files for line in (self.out / "data" / name).read_text().splitlines()]


def assert_same_data(found, expected):
    """The same counts, statistics, vocabularies, rejected rows and records, in whatever order and shards."""
    for key in ("rows", "features", "heads", "records"):
        assert found.manifest[key] == expected.manifest[key]
    assert found.manifest["splits"].keys() == expected.manifest["splits"].keys()
    for split, entry in expected.manifest["splits"].items():
        assert found.manifest["splits"][split] | {"files": []} == entry | {"files": []}
        assert sorted(found.serialized(split)) == sorted(expected.serialized(split))
        assert len(found.serialized(split)) == entry["examples"]
    assert len({(run.out / "data" / run.manifest["vocabularies"]).read_text() for run in (found, expected)}) == 1
    assert [row | {"file": ""} for row in found.rejected()] == [row | {"file": ""} for row in expected.rejected()]


def cut_small(monkeypatch, batch_bytes):
    """Makes a small source behave as a large one, which is read in many spans."""
    for module in ("etl.planning.job_fields", "etl.predict.inputs"):
        monkeypatch.setattr(f"{module}.Request", lambda *a, **k: Request(*a, **k, batch_bytes=batch_bytes))


def prepare_frame(folder, frame, features, options=None, source=None, **sections):
    """Prepare a data frame by way of a CSV file, with each row's number as the feature `id`."""
    frame = frame.assign(id=np.arange(len(frame)))
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "table.csv", index=False, lineterminator="\r\n")
    features = {"id": {"type": "number", "scale": "none"}} | features
    job = transforms.Job(source={"path": folder / "table.csv"} | (source or {}), features=features, **sections)
    return Run(folder / "out", etl.prepare(job, folder / "out", options), frame)


@dataclasses.dataclass
class Table:
    values: dict
    """Of the rows that are kept, with None for a missing number."""
    lines: list
    faults: dict
    """By line."""
    detected: dict


def read(path, features, batch_bytes=2**24, in_spans=False, heads=None, **source):
    """A source's fields, as `prepare` reads them."""
    job = transforms.Job(source={"path": path} | source, features=features, heads=heads or {})
    files = list_files(job.source)
    request = Request(job.source, job.needed_fields(), answers=job.answer_fields(), batch_bytes=batch_bytes)
    reading = probe_source(files, request)
    table = Table({name: [] for name in job.needed_fields()}, [], {}, {})
    for file in files:
        converter = reading.open(file)
        for span in list(converter.reader.spans()) if in_spans else [None]:
            for rows in map(converter.convert, converter.batches(span)):
                kept = [index for index in range(len(rows)) if index not in rows.faults]
                for name, column in rows.columns.items():
                    cells = column.to_pylist()
                    table.values[name] += [None if cells[index] != cells[index] else cells[index] for index in kept]
                table.lines += rows.row_numbers[kept].tolist()
                table.faults |= {int(rows.row_numbers[index]): fault for index, fault in rows.faults.items()}
        table.detected |= converter.detected()
    return table


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def answers(folder, fields):
    """What an export answers, through stock TensorFlow."""
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder))
    serve = loaded.signatures["serving_default"]
    specs = {each.name: each for each in serve.structured_input_signature[1].values()}
    return {
        name: value.numpy()
        for name, value in serve(**{k: tf.constant(v, specs[k].dtype) for k, v in fields.items()}).items()
    }


def served(serve, route, body):
    """What the command `serve`, as a process of its own, replies to one request."""
    command = [Path(sys.executable).with_name("fullpass"), *serve, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            return requests.post(address + route, body, timeout=60).json()
        finally:
            server.terminate()
