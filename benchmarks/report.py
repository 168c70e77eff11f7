"""What the report adds to `fullpass prepare` on the table benchmark: its counts, and drawing them.

usage: python -m benchmarks.report [--rows N] [--workers N] [--pairs N]
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import machine, measure
from benchmarks.table import make_table

_WITH = "from fullpass.__main__ import main; main()"
_WITHOUT = f"""
from unittest import mock

mock.patch("etl.write.writing.ShardWriter._profile", lambda *_: {{}}).start()
mock.patch("fullpass.reporting.Report.write", lambda *_, **__: None).start()
{_WITH}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=4)
    arguments = parser.parse_args()

    print(f"{machine()}; {arguments.workers} workers; {arguments.rows:,} rows")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        table = make_table(arguments.rows, Path(scratch))
        flags = ["prepare", f"{table}/table.yaml", "--out", f"{table}/out", "--workers", str(arguments.workers)]
        for pair in range(arguments.pairs):
            seconds = {}
            for program in (_WITH, _WITHOUT)[:: -1 if pair % 2 else 1]:
                seconds[program] = measure([sys.executable, "-c", program, *flags]).seconds
                if (table / "out/report.html").exists() != (program == _WITH):
                    sys.exit("the report was not turned on and off as meant")
                shutil.rmtree(table / "out")
            ratios.append(seconds[_WITH] / seconds[_WITHOUT])
            print(f"with the report {seconds[_WITH]:.1f} s, without {seconds[_WITHOUT]:.1f} s: {ratios[-1]:.3f}")
    print(f"Median: {statistics.median(ratios):.3f} times as long.")


if __name__ == "__main__":
    main()
