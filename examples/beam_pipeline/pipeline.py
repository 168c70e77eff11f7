"""Prepares the penguins of one island from a pipeline of one's own.

usage: python pipeline.py PENGUINS.csv OUT [Beam's flags], and then: fullpass train OUT
"""

import csv
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import etl

COLUMNS = ["species", "island", "bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g", "sex", "year"]
JOB = {"features": {"bill_length_mm": "number", "flipper_length_mm": "number"}, "heads": {"species": "multiclass"}}

table, out, *flags = sys.argv[1:]
with beam.Pipeline(options=PipelineOptions(flags or ["--runner=FnApiRunner"])) as pipeline:
    (
        pipeline
        | "Read" >> beam.io.ReadFromText(table, skip_header_lines=1)
        | "Parse" >> beam.FlatMap(lambda line: csv.DictReader([line], COLUMNS))
        | "KeepBiscoe" >> beam.Filter(lambda row: row["island"] == "Biscoe")
        | "Prepare" >> etl.Prepare(JOB, out)
    )
