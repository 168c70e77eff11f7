"""The benchmark table as a careful person would prepare it in one process, all in memory: split, shuffled, normalized.

usage: python -m benchmarks.baselines.careful_script TABLE_CSV OUT_FOLDER
"""

import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import tensorflow as tf
from tfx_bsl.public.tfxio import RecordBatchToExamplesEncoder

_BATCH_ROWS = 16_384


def stored(name: str, column: pa.ChunkedArray, is_training: np.ndarray) -> np.ndarray:
    if name == "clicked":
        return column.to_numpy()
    if pa.types.is_string(column.type):
        encoded = pc.dictionary_encode(column).combine_chunks()
        codes = encoded.indices.to_numpy()
        counts = np.bincount(codes[is_training], minlength=len(encoded.dictionary))
        ids = np.argsort(np.argsort(-counts, kind="stable"))
        return np.minimum(ids, np.count_nonzero(counts))[codes]
    values = column.to_numpy()
    known = values[is_training & ~np.isnan(values)]
    return np.nan_to_num((values - known.mean()) / known.std()).astype(np.float32)


def as_lists(values: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.arange(len(values) + 1), values)


def main(path: str, out: str) -> None:
    table = pyarrow.csv.read_csv(path)
    rng = np.random.default_rng(0)
    splits = np.searchsorted([0.8, 0.9], rng.random(len(table)))
    columns = {name: stored(name, table[name], splits == 0) for name in table.column_names}
    encoder = RecordBatchToExamplesEncoder()
    os.makedirs(out)
    for index, split in enumerate(("train", "validation", "test")):
        order = rng.permutation(np.flatnonzero(splits == index))
        with tf.io.TFRecordWriter(f"{out}/part-{split}") as writer:
            for start in range(0, len(order), _BATCH_ROWS):
                rows = order[start : start + _BATCH_ROWS]
                for record in encoder.encode(pa.record_batch({k: as_lists(v[rows]) for k, v in columns.items()})):
                    writer.write(record)


if __name__ == "__main__":
    main(*sys.argv[1:])
