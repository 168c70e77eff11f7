"""Plots as pictures that a page can hold. In a picture, no text can act as markup."""

import base64
import contextlib
import dataclasses
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from PIL import Image

from fullpass_common.terminal.text import plain

COLOURS = {"train": "#3b6fb6", "validation": "#e69f00", "test": "#009e73"}
MAIN, FAINT = COLOURS["train"], "#9aa3ad"
WIDTH, HEIGHT = 3.6, 2.1
"""In inches. Text is legible where that is shown as 300 to 400 pixels."""
_THUMBNAIL = 192
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fullpass",
    "text.parse_math": False,
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titley": 1.0,  # which spares Matplotlib the search for a place
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    **dict.fromkeys(("xtick.color", "ytick.color"), FAINT),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), "#39424c"),
}


@dataclasses.dataclass(frozen=True)
class Picture:
    title: str
    url: str
    width: int
    height: int


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Without the user's own settings. The browser draws the text, so it does no harm that a font lacks a letter."""
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def new_axes(height: float = HEIGHT, left: float = 0.6, bottom: float = 0.45, right: float = 0.2) -> Axes:
    """With margins in inches, since working them out would take most of the time."""
    box = (left / WIDTH, bottom / height, 1 - (left + right) / WIDTH, 1 - (bottom + 0.1) / height)
    axes = Figure((WIDTH, height)).add_axes(box)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick))
    return axes


def drawn(axes: Axes, title: str) -> Picture:
    figure: Any = axes.figure
    figure.savefig(content := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    drawing = content.getvalue()
    width, height = (round(inches * 100) for inches in figure.get_size_inches())
    return Picture(title, _url("svg+xml", drawing[drawing.index(b"<svg") :]), width, height)


def thumbnail(values: np.ndarray, title: str) -> Picture:
    """From pixels of 8 bits, or from floats, which get a colour map."""
    if values.dtype == np.uint8:
        image = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    else:
        values = np.nan_to_num(values.astype(np.float64))
        colours = matplotlib.colormaps["magma"]((values - values.min()) / (np.ptp(values) or 1), bytes=True)
        image = Image.fromarray(colours[..., :3]).resize((_THUMBNAIL, _THUMBNAIL * 2 // 3), Image.Resampling.BOX)
    image.save(content := io.BytesIO(), "PNG")
    return Picture(title, _url("png", content.getvalue()), *image.size)


def label(text: str, most: int = 20) -> str:
    """Shortened in the middle, since long names often differ only at their end."""
    text = plain(text)
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[-(most - most // 2 - 1) :]}"


def _tick(value: float, _: Any) -> str:
    if abs(value) >= 1e12:
        return f"{value:.4g}"
    size, suffix = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if abs(value) >= 1e4 else (1, "")
    return f"{value / size + 0:.8g}{suffix}"


def _url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
