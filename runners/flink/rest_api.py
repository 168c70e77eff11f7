"""What is asked of a Flink cluster's REST interface."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import requests

from fullpass_common.errors import RunnerError

_ENDED = ("CANCELLING", "FAILING", "FINISHED", "FAILED", "CANCELED", "SUSPENDED")
_CANCEL_SECONDS = 60


class FlinkApi:
    def __init__(self, master: str) -> None:
        self.url = (master if "://" in master else f"http://{master}").rstrip("/")

    def get(self, path: str) -> Any:
        return self._request("GET", path)

    def release(self) -> str:
        return ".".join(self.get("overview")["flink-version"].split(".")[:2])

    def slots(self) -> tuple[int, int]:
        """All, and those that are free."""
        overview = self.get("overview")
        return overview["slots-total"], overview["slots-available"]

    def most_slots_of_one_manager(self) -> int:
        return max((manager["slotsNumber"] for manager in self.get("taskmanagers")["taskmanagers"]), default=1)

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
        except requests.RequestException as error:
            cause = "nothing answers there" if isinstance(error, requests.ConnectionError) else str(error)
            cure = "Check that the cluster runs, and that --flink_master is its REST address, such as HOST:8081"
            raise RunnerError(f"Flink cannot be reached at {self.url}: {cause}. {cure}.") from error
