"""The benchmark table, prepared as tf.Transform's documentation teaches. It does not split, shuffle or check rows.

usage: python -m benchmarks.baselines.stock_recipe TABLE_CSV OUT_FOLDER WORKERS
"""

import argparse
import tempfile
from typing import Any

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from tfx_bsl.public.tfxio import CsvTFXIO


def column_spec(name: str) -> Any:
    if name.startswith("n"):
        return tf.io.VarLenFeature(tf.float32)  # a cell may be empty
    return tf.io.FixedLenFeature([], {"clicked": tf.int64, "spent": tf.float32}.get(name, tf.string))


def preprocess(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: transformed(name, values) for name, values in columns.items()}


def transformed(name: str, values: Any) -> Any:
    if name == "clicked":
        return values
    if values.dtype == tf.string:
        return tft.compute_and_apply_vocabulary(values, num_oov_buckets=1, vocab_filename=name)
    scores = tft.scale_to_z_score(values)
    if isinstance(scores, tf.SparseTensor):
        return tf.squeeze(tft.sparse_tensor_to_dense_with_shape(scores, [None, 1], 0.0), axis=1)
    return scores


def prepare(table: str, out: str, workers: int) -> None:
    with open(table) as file:
        names = file.readline().strip().split(",")
    metadata = tft.DatasetMetadata.from_feature_spec({name: column_spec(name) for name in names})
    reader = CsvTFXIO(table, names, schema=metadata.schema, skip_header_lines=1)
    # Beam's default local runner would download Prism.
    flags = [f"--direct_num_workers={workers}", *["--direct_running_mode=multi_processing"] * (workers > 1)]
    pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions(flags))
    with tempfile.TemporaryDirectory() as scratch, tft_beam.Context(scratch):
        batches = pipeline | "Read" >> reader.BeamSource()
        dataset, graph = (batches, reader.TensorAdapterConfig()) | tft_beam.AnalyzeAndTransformDataset(
            preprocess, output_record_batches=True
        )
        records = dataset | "Encode" >> tft_beam.EncodeTransformedDataset()
        records | "WriteRecords" >> beam.io.WriteToTFRecord(f"{out}/part")
        graph | "WriteGraph" >> tft_beam.WriteTransformFn(out)
        pipeline.run().wait_until_finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("out")
    parser.add_argument("workers", type=int)
    prepare(**vars(parser.parse_args()))
