"""How every command behaves on a terminal: its common flags, its errors and its exit codes."""

import argparse
import contextlib
import gc
import logging
import os
import platform
import select
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from fullpass_common.errors import FullpassError, JobError
from fullpass_common.files.temporary import remove_own_folder, use_own_folder
from fullpass_common.memory import keep_freed_memory
from fullpass_common.terminal.interruptions import terminated_as_interrupted
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.quiet import quiet
from fullpass_common.terminal.text import plain

CHECK_FAILED, INTERRUPTED = 3, 130


def add_common_flags(parser: argparse.ArgumentParser, job: bool = True) -> None:
    if job:
        explanation = "override a key of the job, as in train.epochs=3; may be repeated"
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=explanation)
    parser.add_argument("--verbose", "-v", action="store_true", help="show TensorFlow's and Beam's logs")


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def run_command(command: Callable[[argparse.Namespace], int | None], arguments: argparse.Namespace) -> int:
    """Returns the exit code: 1 for a failure in the data or the run, 2 for a wrong command or job."""
    try:
        with terminated_as_interrupted(), _verbose() if arguments.verbose else quiet():
            return command(arguments) or 0
    except (FullpassError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _has_no_reader():
            return 1
        if arguments.verbose:
            traceback.print_exc()
        print("error:", "\n".join(map(plain, str(error).expandtabs(4).splitlines())), file=sys.stderr)
        return 2 if isinstance(error, JobError) else 1
    except KeyboardInterrupt:
        print("Interrupted. The earlier result, if any, is whole. The same command finishes the work.", file=sys.stderr)
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        return 1


def _has_no_reader() -> bool:
    """Whether standard output is a pipe to a command like `head`, which has all that it wants."""
    (watch := select.poll()).register(1, select.POLLERR)
    return bool(watch.poll(0))


def run_process(main: Callable[[list[str]], int]) -> NoReturn:
    """Run a command as the whole process."""
    tune_process()
    try:
        use_own_folder()
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        code = INTERRUPTED
    except SystemExit:
        remove_own_folder()
        raise
    leave(code)


def tune_process() -> None:
    """With settings that a library must not force on its user's program."""
    # Imports and tracing make millions of objects that stay, and each full collection walks them all.
    gc.set_threshold(2000, 20, 100)
    # A worker that returns from Arrow or NumPy would otherwise wait 5 ms for a thread that runs Python.
    sys.setswitchinterval(0.0005)
    keep_freed_memory()
    # The user may have chosen another for other work, and an export needs this one.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "0")
    if platform.machine() == "x86_64":
        # TensorFlow turns this on only for some processors. On the others too, it halves a convolution's time.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def leave(code: int) -> NoReturn:
    """End the process now, since taking TensorFlow down takes seconds."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    remove_own_folder()
    os._exit(code)


@contextlib.contextmanager
def _verbose() -> Iterator[None]:
    logging.basicConfig(level=logging.INFO)
    log.setLevel(logging.DEBUG)
    yield
