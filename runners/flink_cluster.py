"""A small Flink cluster on loopback, to try things on.

`python -P -m runners.flink_cluster COMMAND...` starts one, runs the command with `--runner flink` and its
`--flink_master`, and stops the cluster. With no command it serves until Ctrl-C.
"""

import argparse
import contextlib
import dataclasses
import glob
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from fullpass_common.errors import RunnerError
from fullpass_common.files import storage
from fullpass_common.terminal import console
from fullpass_common.terminal.progress import log
from runners.flink.downloads import cached, require_programs, run_fetcher
from runners.flink.job_server import JAVA_OPTIONS, QUICK_START, job_server_jars
from runners.flink.rest_api import FlinkApi
from runners.flink.servers import Server, free_port, is_listening, serving

_VERSION = "1.20.3"
_LOGGING = """rootLogger = INFO, console
appender.console.name = console
appender.console.type = CONSOLE
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d %p %c{1} - %m%n
"""
# Flink's start scripts work these out from one total, at the cost of several more starts of Java.
_TASK_MANAGER = {
    "cpu.cores": 1,
    "memory.framework.heap.size": "128m",
    "memory.framework.off-heap.size": "128m",
    "memory.task.heap.size": "640m",
    "memory.task.off-heap.size": "128m",
    "memory.managed.size": "256m",
    "memory.network.min": "128m",
    "memory.network.max": "128m",
    "memory.jvm-metaspace.size": "512m",
    "memory.jvm-overhead.min": "192m",
    "memory.jvm-overhead.max": "192m",
}


@dataclasses.dataclass
class Cluster(contextlib.ExitStack):
    folder: str
    port: int
    has_beam: bool
    task_managers: list[Server] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        super().__init__()

    @property
    def master(self) -> str:
        return f"localhost:{self.port}"

    def start_task_manager(self) -> Server:
        name = f"taskmanager-{len(self.task_managers) + 1}"
        settings = ["-D", f"taskmanager.resource-id={name}"]
        self.task_managers.append(self.start(name, "taskexecutor.TaskManagerRunner", settings))
        return self.task_managers[-1]

    def start(self, name: str, main: str, settings: list[str]) -> Server:
        own = storage.make_folder(f"{self.folder}/{name}")
        java = ["java", *JAVA_OPTIONS, QUICK_START, "-Xmx1g", f"-Djava.io.tmpdir={own}"]
        java += [f"-Dlog4j.configurationFile={self.folder}/log4j2.properties", f"-Dlog.file={own}.log"]
        jars = os.pathsep.join(f"{folder}/*" for folder in [flink_jars(), *[job_server_jars()] * self.has_beam])
        command = [*java, "-cp", jars, f"org.apache.flink.runtime.{main}", "--configDir", self.folder]
        return self.enter_context(serving(f"Flink's {name}", [*command, *settings], f"{own}.log", {"TMPDIR": own}))


def flink_jars() -> str:
    def fetch(folder: str) -> None:
        package = f"apache-flink-libraries=={_VERSION}"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-cache-dir", "--target", "package"]
        run_fetcher("Flink", [*pip, package], folder)
        for jar in glob.glob("package/pyflink/lib/*.jar", root_dir=folder):
            if os.path.basename(jar).startswith(("flink-dist", "log4j")):
                shutil.move(f"{folder}/{jar}", folder)
        storage.remove_folder(f"{folder}/package")

    return cached(f"flink-{_VERSION}", f"Flink {_VERSION}", fetch)


@contextlib.contextmanager
def flink_cluster(task_managers: int = 2, port: int | None = None, has_beam: bool = True) -> Iterator[Cluster]:
    """One job manager, and task managers of one slot each.

    Only where Flink itself has loaded Beam's classes do the Python workers live on from one stage of a job to the next.
    """
    require_programs("a Flink cluster", java="Java", mvn="Maven")
    if port and is_listening(port):
        raise RunnerError(f"port {port} is taken. Choose another.")
    job_server_jars()
    with (
        tempfile.TemporaryDirectory(prefix="fullpass-flink-") as folder,
        Cluster(folder, port or free_port(), has_beam) as cluster,
    ):
        hosts = ("jobmanager.rpc.address", "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")
        settings = dict.fromkeys((*hosts, "rest.address", "rest.bind-address"), "127.0.0.1") | {
            "rest.port": cluster.port,
            "jobmanager.rpc.port": free_port(),
            "heartbeat.interval": 2000,
            "classloader.resolve-order": "parent-first" if has_beam else "child-first",
            "web.submit.enable": "false",
            **{f"taskmanager.{key}": value for key, value in _TASK_MANAGER.items()},
        }
        storage.write_bytes(f"{folder}/config.yaml", "".join(f"{k}: {v}\n" for k, v in settings.items()).encode())
        storage.write_bytes(f"{folder}/log4j2.properties", _LOGGING.encode())
        manager = cluster.start("jobmanager", "entrypoint.StandaloneSessionClusterEntrypoint", [])
        manager.wait_until(lambda: is_listening(cluster.port))
        for _ in range(task_managers):
            cluster.start_task_manager()
        for started in cluster.task_managers:
            started.wait_until(lambda: _slots(cluster) == task_managers)
        yield cluster


def _slots(cluster: Cluster) -> int:
    try:
        return FlinkApi(cluster.master).slots()[0]
    except RunnerError:
        return 0


def _run(arguments: argparse.Namespace) -> None:
    with flink_cluster(arguments.task_managers, arguments.port) as cluster:
        log.warning(f"Flink runs at http://{cluster.master}, with {arguments.task_managers} task managers")
        if not arguments.command:
            signal.pause()
        command = [*arguments.command, "--runner", "flink", "--flink_master", cluster.master]
        code = subprocess.run(command, stderr=sys.stderr).returncode
    if code:
        raise RunnerError(f"the command ended with exit code {code}. The cluster has been stopped.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -P -m runners.flink_cluster", description=__doc__)
    parser.add_argument("--task-managers", type=console.positive, default=2, metavar="N")
    parser.add_argument("--port", type=console.positive, help="of the REST interface; by default a free one")
    console.add_common_flags(parser, job=False)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")
    console.leave(console.run_command(_run, parser.parse_args()))
