"""The kinds of features. A new kind is one file here, one entry below, and an encoder in `trainer`."""

from transforms.features.base import Feature
from transforms.features.category import Category
from transforms.features.datetime import Datetime
from transforms.features.number import Number

FEATURE_KINDS: dict[str, type[Feature]] = {"number": Number, "category": Category, "datetime": Datetime}
