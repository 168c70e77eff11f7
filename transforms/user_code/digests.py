"""Short texts that stay the same for as long as the parts of a job do, the user's code included."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pydantic

from transforms.user_code.functions import UserCode


class _UnknowableError(Exception):
    pass


def digest(parts: Any) -> str | None:
    """None where they hold a callable, of which nobody can say that it is unchanged. The order of keys counts."""
    try:
        return hashlib.sha256(json.dumps(parts, default=_plain).encode()).hexdigest()[:32]
    except _UnknowableError:
        return None


def code_in(parts: Any) -> Iterator[UserCode]:
    if isinstance(parts, UserCode):
        yield parts
    elif isinstance(parts, pydantic.BaseModel | dict):
        yield from code_in(list(dict(parts).values()))
    elif isinstance(parts, list | tuple):
        yield from (code for part in parts for code in code_in(part))


def _plain(value: Any) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if isinstance(value, UserCode) and (known := value.digest()):
        return known
    raise _UnknowableError
