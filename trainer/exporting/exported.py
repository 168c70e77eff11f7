"""The model inside an export, as a function of model inputs. It needs neither Keras nor the user's code."""

from transforms.artifacts.exports import Export, load_export
from transforms.lazy import Tensor


class ExportedModel:
    def __init__(self, export: Export) -> None:
        self.heads: list[str] = export.manifest["model"]["heads"]
        self._others: list[str] = export.manifest["model"].get("others", [])
        self._inputs: list[str] = export.manifest["model"]["inputs"]
        self._loaded = load_export(export)

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Probabilities or scaled values, by head."""
        return {name: each for name, each in self.with_others(inputs).items() if name in self.heads}

    def with_others(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """And then the outputs that are no head."""
        found = self._loaded.root.predict([inputs[name] for name in self._inputs])
        return dict(zip([*self.heads, *self._others], found, strict=True))
