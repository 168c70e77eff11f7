"""What a job means: the job file, the kinds of features and heads, and the prepared folder."""

import os
import platform

from fullpass_common.errors import DataError, FullpassError, JobError
from transforms.job.definition import Job
from transforms.job.job_file import load_job

# Left unset, importing tf.Transform turns `tf.keras` into Keras 2.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "0")
if platform.machine() == "x86_64":
    # TensorFlow turns this on only for some processors. On the others too, it halves a convolution's time.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

__all__ = ["DataError", "FullpassError", "Job", "JobError", "load_job"]
