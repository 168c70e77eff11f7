"""`fullpass prepare` on two Flink task managers beside the local runner, on the table of `benchmarks.table`.

usage: python -m benchmarks.flink [--rows N]
"""

import argparse
import collections
import contextlib
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.measure import machine
from benchmarks.table import make_table, run_fullpass
from runners.flink.rest_api import FlinkApi
from runners.flink_cluster import Cluster, flink_cluster


@contextlib.contextmanager
def workers_seconds(cluster: Cluster) -> Iterator[list[dict[int, float]]]:
    """For each task manager, the processor time of each Python worker that it has started."""
    found: list[dict[int, float]] = [{} for _ in cluster.task_managers]
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(0.25):
            for seconds, manager in zip(found, cluster.task_managers, strict=True):
                with contextlib.suppress(psutil.Error):
                    for worker in psutil.Process(manager.process.pid).children():
                        seconds[worker.pid] = sum(worker.cpu_times()[:2])

    threading.Thread(target=sample).start()
    try:
        yield found
    finally:
        ended.set()


def pieces_by_manager(api: FlinkApi, job: str) -> collections.Counter[str]:
    """Of the source, as Flink counts the records that reach the steps that read and stage them."""
    counts: collections.Counter[str] = collections.Counter()
    for vertex in api.get(f"jobs/{job}")["vertices"]:
        if "{ReadSource, StageRows}" in vertex["name"]:
            for subtask in api.get(f"jobs/{job}/vertices/{vertex['id']}")["subtasks"]:
                counts[subtask["taskmanager-id"]] += subtask["metrics"]["read-records"]
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=4_000_000)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        table = make_table(arguments.rows, Path(scratch))
        local = run_fullpass(table, arguments.rows, 2)
        with flink_cluster() as cluster:
            with workers_seconds(cluster) as seconds:
                flink = run_fullpass(table, arguments.rows, 2, "--runner", "flink", "--flink_master", cluster.master)
            print(f"{machine()}; {arguments.rows:,} rows")
            ratio = flink.seconds / local.seconds
            print(f"Local: {local.seconds:.0f} s. Flink: {flink.seconds:.0f} s, {ratio:.1f} times as long.")
            api = FlinkApi(cluster.master)
            for job in sorted(api.get("jobs/overview")["jobs"], key=lambda job: job["start-time"]):
                tasks = dict(sorted(pieces_by_manager(api, job["jid"]).items()))
                print(f"The job {job['name']} took {job['duration'] / 1000:.0f} s. Pieces read: {tasks}")
    print("Processor time of each manager's workers:", ", ".join(f"{sum(each.values()):.0f} s" for each in seconds))


if __name__ == "__main__":
    main()
