"""This process's part in the cluster that `TF_CONFIG` describes."""

import dataclasses
import json
import os

from fullpass_common.errors import JobError, listed

_FORM = '{"cluster": {"worker": ["HOST:PORT", ...]}, "task": {"type": "worker", "index": 0}}'


@dataclasses.dataclass(frozen=True)
class Role:
    workers: int = 1
    is_chief: bool = True


def cluster_role() -> Role:
    """The chief is the task of that type, or else the first worker. Services also describe one machine this way."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = {kind: hosts for kind, hosts in config.get("cluster", {}).items() if hosts}
        if (workers := sum(map(len, cluster.values()))) <= 1:
            return Role()
        kind, index = config["task"]["type"], int(config["task"]["index"])
        is_listed = isinstance(cluster[kind], list) and 0 <= index < len(cluster[kind])
    except (ValueError, TypeError, AttributeError, KeyError):
        is_listed = False
    if not is_listed:
        raise JobError(f"TF_CONFIG does not describe a cluster with this task in it. Write it as {_FORM}.")
    if others := sorted(cluster.keys() - {"chief", "worker"}):
        cause = f"TF_CONFIG has tasks of type {listed(others)}, and Keras 3 trains only with workers that keep in step"
        raise JobError(f"{cause}. Use the types chief and worker alone.")
    return Role(workers, (kind, index) == ("chief" if "chief" in cluster else "worker", 0))
