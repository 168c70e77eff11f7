"""Why TensorFlow does not use a GPU that the machine has. It says so only in a log that our commands hide."""

import glob
import os
import shlex
import subprocess

import tensorflow as tf


def unused_gpu() -> str | None:
    """A sentence with the cause and the cure, if NVIDIA's driver lists a GPU."""
    try:
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    name = listing.stdout.partition(": ")[2].partition(" (UUID")[0].strip()
    return f"the {name} is not used: {_cause()}" if name else None


def _cause() -> str:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is {visible!r}"
    if tf.config.list_physical_devices("GPU"):
        return "tf.config.set_visible_devices has hidden it"
    # TensorFlow 2.21 looks for all of NVIDIA's packages beside it, except this one.
    solvers = glob.glob(f"{glob.escape(os.path.dirname(os.path.dirname(tf.__file__)))}/nvidia/cusolver/lib")
    if not (solvers and tf.test.is_built_with_cuda()):
        return "TensorFlow lacks CUDA's libraries. Install them: pip install 'tensorflow[and-cuda]'"
    if solvers[0] not in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        setting = f"export LD_LIBRARY_PATH={shlex.quote(solvers[0])}:$LD_LIBRARY_PATH"
        return f"TensorFlow does not look for cuSOLVER where pip has put it. Run `{setting}` first"
    return "TensorFlow cannot start CUDA on it. --verbose shows why"
