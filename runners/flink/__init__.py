"""Runs pipelines on Flink."""
