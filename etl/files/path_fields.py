"""Fields taken from a file's path: by `source.pattern`, and from folders named `key=value`."""

import functools
import re
import urllib.parse

from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from transforms.job.sections import PATTERN_FIELD

_NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__")


def folder_values(path: str) -> dict[str, str | None]:
    """As Hive, Spark and Arrow write them, with `%2F` for a slash. Of two with one key, the nearer counts."""
    pairs = (name.split("=", 1) for name in path.split("/")[:-1] if "=" in name[1:])
    unescaped = (map(urllib.parse.unquote, pair) for pair in pairs)
    return {key: None if value in _NO_VALUE else value for key, value in unescaped}


def pattern_names(pattern: str | None) -> list[str]:
    return re.findall(PATTERN_FIELD, pattern or "")


def fits_pattern(pattern: str, path: str) -> bool:
    return _compiled(pattern).search(path) is not None


def fields_in_path(pattern: str, path: str) -> dict[str, str]:
    if not (found := _compiled(pattern).search(path)):
        cause = f"its path does not end as source.pattern {quoted(pattern)} says"
        raise DataError(f"{storage.shown(path)}: {cause}. Mend the pattern, or narrow source.path.")
    return dict(zip(pattern_names(pattern), found.groups(), strict=True))


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """A field, like `*`, stands for a part of one name, and takes as little as it can."""
    literals = (re.escape(text).replace(r"\*", "[^/]*") for text in re.split(PATTERN_FIELD, pattern)[::2])
    return re.compile("(?:^|/)" + "([^/]+?)".join(literals) + "$", re.IGNORECASE)
