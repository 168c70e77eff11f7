"""Short texts that stay the same for as long as the parts of a job do, the user's code included."""

import hashlib
import json
from typing import Any

import pydantic

from transforms.user_code import UserCode


class _UnknowableError(Exception):
    pass


def digest(parts: Any) -> str | None:
    """None where they hold a callable, of which nobody can say that it is unchanged. The order of keys counts."""
    try:
        return hashlib.sha256(json.dumps(parts, default=_plain).encode()).hexdigest()[:32]
    except _UnknowableError:
        return None


def _plain(value: Any) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if isinstance(value, UserCode) and (known := value.digest()):
        return known
    raise _UnknowableError
