"""Follows the calls on which it depends what a power cut would leave."""

import contextlib
import os


@contextlib.contextmanager
def synced_first(monkeypatch, name, named=lambda: []):
    """The file `name`, and all that `named` gives, must be synced before it gets that name, and its folder after.

    Gives the paths that were synced.
    """
    events, paths, fsync, replace = [], [], os.fsync, os.replace

    def sync(handle):
        events.append(os.fstat(handle).st_ino)
        paths.append(os.path.realpath(f"/dev/fd/{handle}"))
        fsync(handle)

    def rename(source, target):
        events.append(os.fspath(target))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        patch.setattr(os, "replace", rename)
        patch.setattr(os, "rename", rename)
        yield paths
    moment = events.index(str(name))
    assert [path for path in (name, *named()) if path.stat().st_ino not in events[:moment]] == []
    assert name.parent.stat().st_ino in events[moment:]
