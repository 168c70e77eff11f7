"""The program that `runtimes.py` runs where there is no TensorFlow. It answers the rows on its standard input."""

import importlib.util
import pickle
import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

Row = dict[str, Any]


def seconds_for(call: Callable[[Row], Any], row: Row) -> float:
    return statistics.median(timeit.repeat(lambda: call(row), number=1, repeat=50))


def _in_onnx(path: str, rows: list[Row]) -> tuple[list[Row], dict[str, float]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    answers = [dict(zip(names, session.run(None, row), strict=True)) for row in rows]
    return answers, {"for one example": seconds_for(lambda row: session.run(None, row), rows[0])}


def _in_litert(path: str, rows: list[Row]) -> tuple[list[Row], dict[str, float]]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter, rows = (
        Interpreter(path),
        [{name: each.astype(np.float32) for name, each in row.items()} for row in rows],
    )
    whole = interpreter.get_signature_runner("serving_default")
    answers, seconds = (
        [whole(**row) for row in rows],
        {"for one example": seconds_for(lambda row: whole(**row), rows[0])},
    )
    if "step" in interpreter.get_signature_list():
        step = interpreter.get_signature_runner("step")
        zeros = {name: np.zeros(each["shape"], np.float32) for name, each in step.get_input_details().items()}
        seconds["for one step"] = seconds_for(lambda row: step(**row), zeros)
    return answers, seconds


if __name__ == "__main__":
    assert not importlib.util.find_spec("tensorflow")
    run = _in_onnx if sys.argv[1].endswith(".onnx") else _in_litert
    pickle.dump(run(sys.argv[1], pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
