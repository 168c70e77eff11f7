"""`predict --runner`: a Beam job, each of whose tasks answers a piece of the input and writes one shard."""

import contextlib
import dataclasses
import os
import re
import threading
from typing import Any

from etl.files.listing import InputFile
from etl.predict.answering import RowAnswerer
from etl.predict.sequence_pieces import Piece, sequence_pieces
from etl.read.read_tasks import Divider, ReadTask
from fullpass.prediction.outputs import working_folder
from fullpass.prediction.plan import Prediction
from fullpass.prediction.protection import refuse_harmful_output
from fullpass_common.files import storage
from fullpass_common.terminal.interruptions import exhaustion_explained, uninterrupted
from fullpass_common.terminal.progress import progress_bar
from runners.base import Engine
from runners.choice import check_submission, dry_run_folder, is_dry_run, open_engine

_loading = threading.Lock()
_loaded: dict[str, RowAnswerer] = {}

Shard = tuple[str, int, int]
"""Its path, its rows, and how many of those could not be read."""


def predict_shards(
    out: str, source: str, output: str, keep: list[str], options: Any, stated: dict[str, Any] | None = None
) -> tuple[int, int, str] | None:
    """The rows written, those of them that could not be read, and the shards' pattern. None after a dry run."""
    output = storage.absolute(output)
    paths = {"DIR": out, "INPUT": source, "--output": output}
    check_submission(options, [(name, storage.absolute(path)) for name, path in paths.items()])
    stem, extension = os.path.splitext(output)
    written = [*_shards_of(output), f"{stem}-00000-of-00001{extension}"]
    prediction, files = Prediction.plan(out, source, output, written, keep, stated)
    prediction = dataclasses.replace(prediction, has_positions=True)

    with exhaustion_explained(output), contextlib.ExitStack() as stack:
        scratch = stack.enter_context(dry_run_folder() if is_dry_run(options) else working_folder(output))
        stack.callback(_loaded.clear)
        with open_engine(options, scratch) as engine, progress_bar("Predicting", None, " rows"):
            shards = _write_shards(_ShardWriter(prediction, scratch, extension), files, engine)
        names = {path: f"{stem}-{index:05}-of-{len(shards):05}{extension}" for index, (path, *_) in enumerate(shards)}
        refuse_harmful_output(output, list(names.values()), prediction.export, files)
        with uninterrupted():
            # The earlier shards go first, so that a full set never mixes two runs.
            storage.for_each(storage.remove_file, _shards_of(output))
            storage.for_each(lambda path: storage.move(path, names[path]), names)
        pattern = f"{stem}-{'*' if shards[1:] else '00000'}-of-{len(shards):05}{extension}"
        return sum(rows for _, rows, _ in shards), sum(failed for *_, failed in shards), pattern
    return None


def _shards_of(output: str) -> list[str]:
    """Those that are there."""
    folder, (stem, extension) = os.path.dirname(output), os.path.splitext(os.path.basename(output))
    is_shard = re.compile(rf"{re.escape(stem)}-\d{{5,}}-of-\d{{5,}}{re.escape(extension)}").fullmatch
    return [f"{folder}/{name}" for name in filter(is_shard, storage.names_in(folder))]


@dataclasses.dataclass(frozen=True)
class _ShardWriter:
    prediction: Prediction
    folder: str
    extension: str

    def of_rows(self, task: ReadTask) -> Shard:
        return self.write(task.key, self._answerer().answers(self.prediction.batches(task)))

    def of_windows(self, piece: Piece) -> Shard:
        return self.write(piece.key, piece.answered(self._answerer()))

    def write(self, key: str, answered: Any) -> Shard:
        path = f"{self.folder}/shard-{key}{self.extension}"
        return path, *self.prediction.write(path, self._answerer(), answered)

    def _answerer(self) -> Any:
        """A worker loads the export once for a run."""
        with _loading:
            if self.folder not in _loaded:
                _loaded.clear()
                _loaded[self.folder] = self.prediction.answerer()
            return _loaded[self.folder]


def _write_shards(writer: _ShardWriter, files: list[InputFile], engine: Engine) -> list[Shard]:
    """Those that have rows, or else one with the header alone."""
    groups = (divider := Divider(writer.prediction.reading)).group(files)
    if writer.prediction.window is None:
        shards = engine.run_tasks("predict", groups, writer.of_rows, divider.cut, divider.most_tasks(groups))
    else:
        pieces = sequence_pieces(writer.prediction, groups, engine.run_tasks, engine.scratch.folder)
        shards = engine.run_tasks("predict", pieces, writer.of_windows) if pieces else []
    return [shard for shard in shards if shard[1]] or shards[:1] or [writer.write("empty", [])]
