"""Tells the files that runs write from the user's, which may lie in the same folders."""

import re

from fullpass_common.files import storage

RUN_FOLDER = r"run-[0-9a-f]{16}"

_FILE = re.compile(
    rf"(?P<out>.*?)/(?:data/{RUN_FOLDER}/.+|(?:model|tune)/code/[0-9a-f]{{8}}/.+"
    r"|model/checkpoints/(?:resume\.npz|best\.weights\.h5)|model/logs/.+/events\.out\.tfevents\..+"
    r"|tune/(?:start|best)\.yaml|(?P<trials>tune/trials(?:-\d+)?\.json)"
    r"|(?P<manifest>data/manifest\.json)|(?P<report>report\.html)|(?P<export>(?:export|model/held_back)/\d+)/.+"
    r"|(?P<model>model)/(?:model\.keras|job\.yaml|metrics\.json|training\.json))"
)
_PROOFS = {
    "trials": ("", rb'"format_version"'),
    "manifest": ("", f'"id": "{RUN_FOLDER}"'.encode()),
    "report": ("", rb'<meta name="generator" content="fullpass'),
    "export": ("/assets.extra/export.json", rb'"format_version"'),
    "model": ("/training.json", rb'"format_version"'),
}
"""Anybody may choose these names. For each, the file that shows it to be a run's, and a mark near its start."""


def run_that_wrote(path: str) -> str | None:
    """The --out or --job-dir of which this file is a part."""
    if not (found := _FILE.fullmatch(path)):
        return None
    if found.lastgroup in _PROOFS:
        name, mark = _PROOFS[found.lastgroup]
        if not storage.exists(proof := f"{found['out']}/{found[found.lastgroup]}{name}"):
            return None
        with storage.open_file(proof) as file:
            if not re.search(mark, file.read(1024)):
                return None
    return found["out"]
