"""Fills in the page's template."""

import dataclasses
import importlib.metadata
import os
from typing import Any

import jinja2

from fullpass.reporting.data_part import DataPart
from fullpass.reporting.drawing import COLOURS
from fullpass.results import Results
from fullpass_common.terminal.text import metric, percent, plain
from trainer.summary import kept_epochs
from trainer.tuning.trials import Trials
from transforms.artifacts.exports import export_numbers


def render(results: Results, data: DataPart) -> tuple[str, int]:
    """The page, and the number of its warnings."""
    model = None
    if results.has_own_model:
        from fullpass.reporting.model_part import ModelPart

        model = ModelPart.of(results)
    concerns = [*(model.concerns if model else ()), *data.concerns]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(os.path.dirname(__file__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"metric": metric, "percent": percent, "count": "{:,}".format, "kept_epochs": kept_epochs}
    page = environment.get_template("page.html").render(
        name=os.path.basename(results.out),
        manifest=results.prepared.manifest,
        window=results.prepared.job.window,
        version=importlib.metadata.version("fullpass"),
        colours=COLOURS,
        concerns=[dataclasses.asdict(concern) for concern in concerns],
        data=data,
        model=model,
        earlier=next((f"export/{number}" for number in export_numbers(results.out)[-1:]), None),
        tuning=Trials.read(results.out, results.prepared.manifest["id"]),
    )
    return page, len(concerns)


def _visible(value: Any) -> Any:
    """Control characters in users' text are written out, as on the terminal."""
    return plain(value) if type(value) is str and not value.isprintable() else value
