"""The kinds of features. A new kind is one file here, one entry below, and an encoder in `trainer`."""

from transforms.features.audio import Audio
from transforms.features.base import Feature
from transforms.features.category import Category
from transforms.features.datetime import Datetime
from transforms.features.image import Image
from transforms.features.number import Number
from transforms.features.tensor import TensorFeature
from transforms.features.text import Text

FEATURE_KINDS: dict[str, type[Feature]] = {
    "number": Number,
    "category": Category,
    "datetime": Datetime,
    "text": Text,
    "tensor": TensorFeature,
    "image": Image,
    "audio": Audio,
}
