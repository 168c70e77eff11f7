"""The kinds of heads."""

from transforms.heads.base import Head
from transforms.heads.binary import Binary
from transforms.heads.multiclass import Multiclass
from transforms.heads.multilabel import Multilabel
from transforms.heads.regression import Regression

HEAD_KINDS: dict[str, type[Head]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
}
