"""With windows, an instance is the history of one sequence. It gets the answers that `predict` gives for its rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from etl.predict.windows import Outputs, Sequences, Windows
from etl.staging.row_keys import ENTITY, ORDER, text_hashes
from fullpass.serving.protocol import RequestError
from fullpass_common.errors import quoted
from transforms.job.sections import Window


class Histories:
    """Takes the steps of all instances as rows, one instance after the other."""

    def __init__(self, windows: Windows, window: Window) -> None:
        self._windows, self._window, self._manifest = windows, window, windows.manifest

    def check(self, rows: pa.RecordBatch, steps: int) -> None:
        """Refuses what `predict` would not answer, or would take for several sequences."""
        if not self._windows.answers_a_sequence_of(steps):
            cause = f"each instance has {steps:,} step{'s' * (steps > 1)}, and a window has {self._window.length:,}"
            raise RequestError(f"{cause}. Send at least {self._window.length:,}.")
        if self._window.by:
            entities = text_hashes(rows[ENTITY]).reshape(-1, steps)
            for instance, step in np.argwhere(entities != entities[:, :1])[:1].tolist():
                first, other = (quoted(rows[ENTITY][instance * steps + at].as_py()) for at in (0, step))
                cause = f"instance {instance}, step {step}: {self._window.by}: it is {other}, and at step 0 {first}"
                raise RequestError(f"{cause}. Send an instance for each value.")
        if name := self._window.order_by:
            timeless = ~np.isfinite(rows[ORDER].to_numpy().reshape(-1, steps))
            if name not in self._manifest["signature_names"]:
                timeless &= ~timeless.all(axis=1, keepdims=True)  # it need not be sent
            for instance, step in np.argwhere(timeless)[:1].tolist():
                raise RequestError(f"instance {instance}, step {step}: {name}: no value to order it by")

    def answers(self, call: Callable[[pa.RecordBatch, int], Outputs], rows: pa.RecordBatch, steps: int) -> Outputs:
        """An output for each step is in the order in which the steps were sent. One that has no window is null."""
        count, order = len(rows) // steps, np.arange(len(rows))
        if self._window.order_by:
            order = np.lexsort([rows[ORDER].to_numpy(), order // steps])
        sequences = Sequences.of_lengths(rows.take(order), np.full(count, steps))
        outputs = dict.fromkeys(self._manifest["outputs"], np.full(count, None))
        for per_step, chosen in ((True, np.arange(len(rows))), (False, np.arange(steps - 1, len(rows), steps))):
            if found := list(self._windows.answers(call, sequences, chosen, per_step)):
                as_sent = np.argsort(order[np.concatenate([answered for answered, _ in found])])
                for name in found[0][1]:
                    values = np.concatenate([served[name] for _, served in found])
                    outputs[name] = values[as_sent.reshape(count, steps) if per_step else as_sent]
        return outputs
