"""What `load_dataset` has given for training in this process, which a model of the user's does not record."""

import dataclasses

from fullpass_common.errors import DataError
from fullpass_common.files import storage
from trainer.feeding.inputs import Arrangement
from transforms.artifacts.prepared import Prepared


@dataclasses.dataclass
class _Loaded:
    transform_id: str = ""
    """Of the last call."""
    input_orders: set[tuple[str, ...]] = dataclasses.field(default_factory=set)


_by_folder: dict[str, _Loaded] = {}


def note_loaded(prepared: Prepared, arrangement: Arrangement) -> None:
    loaded = _by_folder.setdefault(storage.resolved(prepared.out), _Loaded())
    loaded.transform_id = prepared.transform_id
    loaded.input_orders.add(tuple(arrangement.ordered_inputs(prepared)))


def loaded_orders(prepared: Prepared, inputs: list[str]) -> list[list[str]]:
    """Of just these inputs."""
    loaded = _by_folder.get(storage.resolved(prepared.out), _Loaded())
    return [list(order) for order in sorted(loaded.input_orders) if sorted(order) == sorted(inputs)]


def require_data_as_loaded(prepared: Prepared) -> None:
    loaded = _by_folder.get(storage.resolved(prepared.out))
    if loaded and loaded.transform_id != prepared.transform_id:
        cause = f"{storage.shown(prepared.out)} has been prepared anew since `load_dataset` gave its training split"
        cure = "Call `load_dataset` and fit the model again"
        raise DataError(f"{cause}, so the model's ids and scales may differ from the export's. {cure}.")
