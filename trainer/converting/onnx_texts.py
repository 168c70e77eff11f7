"""The graph's steps on texts, in ONNX's standard operators. tf2onnx has them only for an extension of the runtime."""

import functools
from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import utils

from transforms.ops import spelling

_OTHER_SPACES = r"(?s)[\s\pZ].*|.*[\s\pZ]"
_FAILURE = "a_text_begins_or_ends_with_a_tab_or_an_unusual_space"


class _Builder:
    """Of nodes over vectors."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def __call__(
        self, kind: str, *inputs: Any, gives: int = TensorProto.STRING, rank: int = 1, name: str = "", **attributes: Any
    ) -> str:
        given = [
            each if isinstance(each, str) else self._graph.make_const(utils.make_name("c"), each).output[0]
            for each in inputs
        ]
        dtypes, shapes = [gives, TensorProto.INT64], [[-1] * rank, [-1]]
        count = 2 if kind == "StringSplit" else 1
        made = self._graph.make_node(
            kind,
            given,
            attributes,
            count,
            name=utils.make_name(name or kind),
            dtypes=dtypes[:count],
            shapes=shapes[:count],
        )
        return str(made.output[0])

    def matches(self, texts: str, pattern: str) -> str:
        return self("RegexFullMatch", texts, gives=TensorProto.BOOL, pattern=pattern)

    def first_piece(self, texts: str, **attributes: Any) -> str:
        """One more text keeps the pieces from being none at all."""
        pieces = self("StringSplit", self("Concat", texts, _text("x"), axis=0), rank=2, **attributes)
        return self("Slice", self("Gather", pieces, np.array(0), axis=1), np.array([0]), np.array([-1]))

    def unless(self, is_wrong: str, texts: str) -> str:
        """The texts; or a failure, by an index out of range in a node whose name says why."""
        count = self(
            "ReduceSum", self("Cast", is_wrong, gives=TensorProto.INT64, to=TensorProto.INT64), gives=TensorProto.INT64
        )
        return self("StringConcat", texts, self("Gather", _text(""), count, name=_FAILURE))


def _text(text: str) -> np.ndarray:
    return np.array([text], object)


def _replace(graph: Any, node: Any, *_: Any) -> None:
    """ONNX matches patterns, but replaces none. Any other than these stays, and is reported as unknown."""
    build, texts = _Builder(graph), node.input[0]
    pattern, rewrite = node.get_attr_str("pattern"), node.get_attr_str("rewrite")
    if pattern == spelling.OUTER_SPACES and not rewrite:
        stripped = build.first_piece(texts, maxsplit=0)
        _become(graph, node, build.unless(build.matches(stripped, _OTHER_SPACES), stripped))
    elif pattern == spelling.WHOLE_WITH_POINT and rewrite == r"\1":
        _become(
            graph, node, build("Where", build.matches(texts, pattern), build.first_piece(texts, delimiter="."), texts)
        )
    elif pattern.startswith("^(?:") and pattern.endswith(")$") and pattern.count("(") == 1 and "\\" not in rewrite:
        _become(graph, node, build("Where", build.matches(texts, pattern), _text(rewrite), texts))


def _join(graph: Any, node: Any, *_: Any) -> None:
    build, separator = _Builder(graph), node.get_attr_value("separator", b"").decode()
    parts: list[Any] = [each for part in node.input for each in (_text(separator), part) if separator or each is part]
    _become(graph, node, functools.reduce(functools.partial(build, "StringConcat"), parts[bool(separator) :]))


def _become(graph: Any, node: Any, result: str) -> None:
    node.type = "Identity"
    node.attr.clear()
    graph.replace_inputs(node, [result])


HANDLERS: dict[str, Any] = {"StaticRegexReplace": (_replace, []), "StringJoin": (_join, [])}
