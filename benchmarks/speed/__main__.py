"""Every speed target, each as a ratio from paired runs, in one table.

usage: python -m benchmarks.speed [PART ...] [--quick] [--pairs N] [--folder DIR]

It makes its own data. Both sides' results are checked before they are compared.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import machine
from benchmarks.speed import answering, arrays, feeding, preparing
from benchmarks.speed.bench import HEADER, Bench, Result
from fullpass_common.terminal.text import table

_QUICK_SCALE = 0.025
PARTS: dict[str, Callable[[Bench], Iterator[Result]]] = {
    "large": preparing.against_peers_at_scale,
    "peers": preparing.against_peers,
    "wide": preparing.wide_table,
    "frames": arrays.matrix_to_windows,
    "decode": arrays.python_decode,
    "files": arrays.small_files,
    "epoch": feeding.epochs,
    "row": answering.one_row,
    "flink": preparing.on_flink,
    "again": answering.running_again,
    "dataset": feeding.reading_shards,
    "predict": feeding.predicting,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of: {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="one pair on a fortieth of the data, where start-up rules")
    parser.add_argument("--pairs", type=int, help="by default 3")
    parser.add_argument("--folder", type=Path, help="keep the generated tables here, for later runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")

    print(machine(), flush=True)
    rows = [HEADER]
    with tempfile.TemporaryDirectory() as scratch:
        pairs = arguments.pairs or (1 if arguments.quick else 3)
        bench = Bench(Path(scratch), arguments.folder or Path(scratch), _QUICK_SCALE if arguments.quick else 1, pairs)
        for name in arguments.parts or PARTS:
            for result in PARTS[name](bench):
                rows.append(result.cells(is_judged=not arguments.quick))
                print("  ".join(rows[-1]), flush=True)
    print(f"\n{table(rows, left=2)}")


if __name__ == "__main__":
    main()
