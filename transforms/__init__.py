"""What a job means: the job file, the kinds of features and heads, and the prepared folder."""

import os

from transforms.errors import DataError, FullpassError, JobError
from transforms.job import Job
from transforms.job_file import load_job

# Left unset, importing tf.Transform turns `tf.keras` into Keras 2.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "0")

__all__ = ["DataError", "FullpassError", "Job", "JobError", "load_job"]
