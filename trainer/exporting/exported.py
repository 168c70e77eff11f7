"""The model inside an export, as a function of model inputs. It needs neither Keras nor the user's code."""

from transforms.artifacts.exports import Export, LoadedExport
from transforms.lazy import Tensor


class ExportedModel:
    def __init__(self, export: Export) -> None:
        self.heads: list[str] = export.manifest["model"]["heads"]
        self._inputs: list[str] = export.manifest["model"]["inputs"]
        self._loaded = LoadedExport(export)

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Probabilities or scaled values, by head."""
        return dict(zip(self.heads, self._loaded.root.predict([inputs[name] for name in self._inputs]), strict=True))
