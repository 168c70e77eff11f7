"""Beam's job server, which turns a pipeline into a Flink job. It is put together from Maven's artifacts."""

import contextlib
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import FlinkRunnerOptions, JobServerOptions

from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from runners.flink.downloads import cached, require_programs, run_fetcher
from runners.flink.servers import free_port, is_listening, serving

FLINK_RELEASE = "1.20"

_OPENED = ("lang", "lang.reflect", "io", "net", "nio", "text", "time", "util", "util.concurrent")
JAVA_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "--add-exports=java.base/sun.net.util=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in _OPENED),
    *(f"--add-opens=java.base/java.util.concurrent.{name}=ALL-UNNAMED" for name in ("atomic", "locks")),
)
"""What Flink needs on Java 17 and later."""
QUICK_START = "-XX:TieredStopAtLevel=1"
"""Python does the work, so Java's optimizing compiler would only take the processor from it."""

_FOR_AN_EMBEDDED_CLUSTER = ("flink-rpc-akka-loader", "flink-shaded-zookeeper")
# Every job carries the server's jars to the cluster. Only Python touches files, so Google's clients are left out.
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>fullpass</groupId><artifactId>job-server</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-runners-flink-{flink}</artifactId><version>{beam}</version>
      <exclusions>
        <exclusion><groupId>io.grpc</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.api.grpc</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.cloud</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>io.opencensus</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.crypto.tink</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.conscrypt</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.16</version></dependency>
  </dependencies>
</project>
"""
# Beam drops the scheme of the address. Flink's default cipher is one that many servers no longer accept.
_TLS = """security.ssl.rest.enabled: true
security.ssl.algorithms: TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
"""


def job_server_jars(flink_release: str = FLINK_RELEASE) -> str:
    what = f"Beam's job server for Flink {flink_release}"

    def fetch(folder: str) -> None:
        require_programs(what, java="Java", mvn="Maven")
        storage.write_bytes(f"{folder}/pom.xml", _POM.format(flink=flink_release, beam=beam.__version__).encode())
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
        run_fetcher(what, ["mvn", "--batch-mode", "--quiet", *goal], folder)

    return cached(f"beam-{beam.__version__}-flink-{flink_release}", what, fetch) + "/jars"


@contextlib.contextmanager
def job_server(options: Any, master: str, flink_release: str) -> Iterator[str]:
    """Gives the address to submit to."""
    own_jar, stated = options.view_as(FlinkRunnerOptions).flink_job_server_jar, options.view_as(JobServerOptions)
    require_programs("submitting to Flink", **{stated.job_server_java_launcher: "Java"})
    jars = [os.path.abspath(own_jar)] if own_jar else glob.glob(f"{glob.escape(job_server_jars(flink_release))}/*.jar")
    if "://" in master:
        jars = [jar for jar in jars if not os.path.basename(jar).startswith(_FOR_AN_EMBEDDED_CLUSTER)]
    port = int(stated.job_port) or free_port()
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        java = [stated.job_server_java_launcher, *JAVA_OPTIONS, QUICK_START, f"-Djava.io.tmpdir={folder}"]
        command = [*java, *stated.job_server_jvm_properties, "-cp", os.pathsep.join(sorted(jars))]
        command += [_driver(stated.job_server_java_launcher, jars, folder), f"--flink-master={master}"]
        if master.startswith("https://") and not os.environ.get("FLINK_CONF_DIR"):
            storage.write_bytes(f"{folder}/flink-conf.yaml", _TLS.encode())
            command.append(f"--flink-conf-dir={folder}")
        command += [f"--job-port={port}", f"--artifact-port={stated.artifact_port}", "--expansion-port=-1"]
        with serving("Beam's job server", [*command, f"--artifacts-dir={folder}"], f"{folder}/log") as server:
            server.wait_until(lambda: is_listening(port))
            yield f"127.0.0.1:{port}"


def _driver(java: str, jars: list[str], folder: str) -> str:
    """Ours, as a source file that Java compiles as it starts, or else Beam's class."""
    grpc = re.search(r"beam-vendor-grpc-(\d+)_(\d+)_(\d+)", " ".join(jars))
    if not (grpc and shutil.which("javac", path=os.path.dirname(os.path.realpath(shutil.which(java) or java)))):
        cure = "It keeps to this machine with a JDK, and without --flink_job_server_jar"
        log.warning(f"Beam's job server listens on all interfaces while the job runs. {cure}")
        return "org.apache.beam.runners.flink.FlinkJobServerDriver"
    source = Path(__file__).with_name("Driver.java").read_text().replace("VENDORED", "v" + "p".join(grpc.groups()))
    storage.write_bytes(path := f"{folder}/Driver.java", source.encode())
    return path
