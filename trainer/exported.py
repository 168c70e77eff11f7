"""The model inside an export, as a function of model inputs. It needs neither Keras nor the user's code."""

from transforms import storage
from transforms.errors import DataError
from transforms.exports import Export, LoadedExport
from transforms.lazy import Tensor
from transforms.prepared import Prepared


class ExportedModel:
    def __init__(self, export: Export, prepared: Prepared) -> None:
        if export.description["transform_id"] != prepared.transform_id:
            out = storage.shown(prepared.out)
            cause = f"{storage.shown(export.folder)} was trained with another transform than {out} was prepared with"
            raise DataError(f"{cause}. Run `fullpass train {out}`, or prepare the data with --transform-from.")
        self.heads: list[str] = export.description["model"]["heads"]
        self._inputs: list[str] = export.description["model"]["inputs"]
        self._loaded = LoadedExport(export)

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Probabilities or scaled values, by head."""
        return dict(zip(self.heads, self._loaded.root.predict([inputs[name] for name in self._inputs]), strict=True))
