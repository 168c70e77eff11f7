"""keras-hub, which loads pretrained encoders, and what its failures mean."""

import contextlib
from collections.abc import Iterator
from typing import Any

from fullpass_common.errors import FullpassError, JobError, first_line
from transforms.features.base import Feature

_INSTALL = "Install it: pip install 'fullpass[pretrained]'"


def import_keras_hub(feature: Feature) -> Any:
    try:
        import keras_hub
    except ImportError:
        raise JobError(f"{feature.job_key}.encoder needs the package keras-hub. {_INSTALL}.") from None
    return keras_hub


@contextlib.contextmanager
def failure_explained(where: str, is_local: bool) -> Iterator[None]:
    """Each hub's client has errors of its own."""
    try:
        yield
    except FullpassError:
        raise
    except ImportError as error:  # keras-hub itself does not bring Hugging Face's packages
        raise JobError(f"{where} needs a package that is missing: {first_line(error)}. {_INSTALL}.") from error
    except Exception as error:
        if is_local:
            cure = "It must hold a keras-hub preset, or a timm or Transformers model that keras-hub can convert"
            raise JobError(f"{where} cannot be loaded: {first_line(error)}. {cure}.") from error
        cure = "Check its name and the network, or download it elsewhere and give its folder"
        raise FullpassError(f"{where} cannot be downloaded or loaded: {first_line(error)}. {cure}.") from error
