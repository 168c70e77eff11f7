"""Runs pipelines on Google Cloud Dataflow."""
