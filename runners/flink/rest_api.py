"""What is asked of a Flink cluster's REST interface."""

import contextlib
import functools
import time
import urllib.parse
from collections.abc import Callable
from typing import Any

import requests

from fullpass_common.errors import JobError, RunnerError, quoted

_ENDED = ("CANCELLING", "FAILING", "FINISHED", "FAILED", "CANCELED", "SUSPENDED")
_CANCEL_SECONDS = 60


class FlinkApi:
    def __init__(self, master: str) -> None:
        try:
            given = urllib.parse.urlsplit(master if "://" in master else f"http://{master}")
            # With no port, Beam would take 8081 whatever the scheme, and `requests` the scheme's own.
            usual = {"https": 443, "http": 80}.get(master.partition("://")[0], 8081)
            port = "" if given.port else f":{usual}"
        except ValueError:
            raise JobError(f"--flink_master {quoted(master)} is not an address. Give it as HOST:8081.") from None
        self.url = f"{given.scheme}://{given.netloc}{port}{given.path.rstrip('/')}"

    @functools.cached_property
    def config(self) -> dict[str, str]:
        return {entry["key"]: entry["value"] for entry in self.get("jobmanager/config")}

    @property
    def grows(self) -> bool:
        """On native Kubernetes and on YARN, Flink starts task managers when a job asks for slots."""
        return self.config.get("execution.target", "").startswith(("kubernetes", "yarn"))

    def get(self, path: str) -> Any:
        return self._request("GET", path)

    def release(self) -> str:
        return ".".join(self.get("overview")["flink-version"].split(".")[:2])

    def slots(self) -> tuple[int, int]:
        """All, and those that are free."""
        overview = self.get("overview")
        return overview["slots-total"], overview["slots-available"]

    def most_slots_of_one_manager(self) -> int:
        slots = [manager["slotsNumber"] for manager in self.get("taskmanagers")["taskmanagers"]]
        return max(slots or [int(self.config.get("taskmanager.numberOfTaskSlots", 1))])

    def running_jobs(self, name: str) -> list[str]:
        jobs = self.get("jobs/overview")["jobs"]
        return [job["jid"] for job in jobs if job["name"] == name and job["state"] not in _ENDED]

    def cancel(self, name: str, has_ended: Callable[[], bool]) -> None:
        """Beam's job server only stops waiting for a job that it is told to cancel. A job that is still being
        uploaded is not listed yet, so this goes on until the job server has seen it end."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        with contextlib.suppress(RunnerError):
            while time.monotonic() < deadline:
                for job in self.running_jobs(name):
                    self._request("PATCH", f"jobs/{job}?mode=cancel")
                if has_ended():
                    return
                time.sleep(0.5)

    def _request(self, method: str, path: str) -> Any:
        try:
            response = requests.request(method, f"{self.url}/{path}", timeout=30)
            response.raise_for_status()
            return response.json()
        except requests.exceptions.SSLError as error:
            cure = "If its certificate is of your own authority, name that authority's in REQUESTS_CA_BUNDLE"
            raise RunnerError(f"no secure connection to Flink at {self.url} could be made: {error}. {cure}.") from error
        except requests.RequestException as error:
            cause = "nothing answers there" if isinstance(error, requests.ConnectionError) else str(error)
            cure = "Check that the cluster runs, and that --flink_master is its REST address, such as HOST:8081"
            raise RunnerError(f"Flink cannot be reached at {self.url}: {cause}. {cure}.") from error
