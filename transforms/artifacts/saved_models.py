"""Loads SavedModels, and no export twice: that takes seconds."""

import collections
import logging
import weakref

from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy
from fullpass_common.terminal.interruptions import uninterrupted
from transforms.artifacts.operations import register_operations
from transforms.lazy import tf


class LoadedModel:
    """`root` is the SavedModel, whose files stay at `path` for as long as this object does."""

    def __init__(self, folder: str) -> None:
        self._files = LocalCopy(folder)
        self.path = self._files.path
        logging.getLogger("absl").addFilter(_concerns_the_user)
        register_operations(self.path)
        with uninterrupted():  # TensorFlow would turn Ctrl-C into an error, which would pass for damage
            self.root = tf.saved_model.load(self.path)


_in_use = weakref.WeakValueDictionary[object, LoadedModel]()
_last = collections.deque[LoadedModel](maxlen=1)


def shared_model(folder: str) -> LoadedModel:
    """The one that is in use or was used last, unless any of its files has changed."""
    key = folder, frozenset(storage.states_below(folder).items())
    if (model := _in_use.get(key)) is None:
        _last.clear()
        model = _in_use[key] = LoadedModel(folder)
    _last.append(model)
    return model


def _concerns_the_user(record: logging.LogRecord) -> bool:
    """On purpose, an export has no custom gradients, and keeps the dot in a name such as `weather.rain`."""
    return not any(words in str(record.msg) for words in ("unsaved custom gradients", "valid tf.function parameter"))
