"""A run's newest export in ONNX Runtime or LiteRT: its size, its time, and its distance from the SavedModel.

usage: python -m benchmarks.runtimes DIR onnx|litert

The runtime is installed alone into a new environment, which has no TensorFlow.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import fullpass
from benchmarks import bare_runtime
from benchmarks.measure import machine
from fullpass.results import Results
from trainer.converting.signatures import Signature
from trainer.converting.trial_rows import trial_rows

_PACKAGES = {"onnx": "onnxruntime", "litert": "ai-edge-litert"}


def main(out: str, format_: str) -> None:
    path, results = fullpass.export(out, format=format_), Results(out)
    signature, uv = Signature(results.export), str(Path(sys.executable).with_name("uv"))
    batches = trial_rows(results.export, signature.graph.specs, results.prepared.check_rows())
    rows = [
        {name: each[at : at + 1] for name, each in batch.items()}
        for batch in batches
        for at in range(len(next(iter(batch.values()))))
    ]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
        install = [uv, "pip", "install", "-q", "--python", folder, "-c", "constraints.txt", _PACKAGES[format_]]
        subprocess.run(install, check=True, env=os.environ | {"UV_SYSTEM_CERTS": "1"})
        program = [f"{folder}/bin/python", "-I", bare_runtime.__file__, path]
        answers, seconds = pickle.loads(subprocess.check_output(program, input=pickle.dumps(rows)))
    print(f"{machine()}\n{path}: {os.path.getsize(path) / 1000:,.0f} kB, on {len(rows):,} examples")
    expected = list(map(signature.saved_answers, rows))
    for name in (name for name, each in expected[0].items() if each.dtype.kind == "f"):
        gap = max(np.abs(own[name] - saved[name]).max() for own, saved in zip(answers, expected, strict=True))
        print(f"  {name} is within {gap:.1e} of the SavedModel's")
    for what, each in (
        seconds | {"in the SavedModel": bare_runtime.seconds_for(signature.saved_answers, rows[0])}
    ).items():
        print(f"  {each * 1000:.3f} ms {what}")


if __name__ == "__main__":
    main(*sys.argv[1:])
