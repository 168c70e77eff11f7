"""From raw data to a served Keras model: one function for each command."""

from typing import TYPE_CHECKING

from fullpass_common.lazy_names import lazy_names

if TYPE_CHECKING:
    from fullpass.api.building import init, prepare, run, train, tune
    from fullpass.api.shipping import export
    from fullpass.api.using import compare, drift, evaluate, forecast, inspect, predict, report

__all__ = [
    "compare",
    "drift",
    "evaluate",
    "export",
    "forecast",
    "init",
    "inspect",
    "predict",
    "prepare",
    "report",
    "run",
    "train",
    "tune",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    export="api.shipping",
    **dict.fromkeys(("init", "prepare", "run", "train", "tune"), "api.building"),
    **dict.fromkeys(("compare", "drift", "evaluate", "forecast", "inspect", "predict", "report"), "api.using"),
)
