"""Our own functions as steps of a pipeline."""

import contextlib
import functools
import importlib.metadata
import socket
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from fullpass_common.errors import DataError, RunnerError
from fullpass_common.files import storage
from runners import stopping

_MUST_MATCH = ("fullpass", "apache-beam", "tensorflow-transform")
_END = object()


def step(function: Callable[..., Any], *arguments: Any) -> beam.PTransform:
    """Like `beam.Map`. It also checks the worker's versions, and on the local runner stops when another step fails."""
    return flat_step(lambda *given: [function(*given)], *arguments)


def flat_step(function: Callable[..., Iterable[Any]], *arguments: Any) -> beam.PTransform:
    """Like `beam.FlatMap`, in the same way."""
    return beam.ParDo(_Step(function), *arguments)


class _Step(beam.DoFn):
    def __init__(self, function: Callable[..., Iterable[Any]]) -> None:
        super().__init__()
        self._function, self._versions, self._run = function, _versions(), stopping.run_being_built.get()

    def process(self, element: Any, *arguments: Any) -> Iterator[Any]:
        require_versions(self._versions)
        # The steps that follow run while this one has yielded, and are not part of its task.
        with stopping.as_a_task(self._run), _as_documented_errors():
            results = iter(self._function(element, *arguments))
        while True:
            with stopping.as_a_task(self._run), _as_documented_errors():
                if (result := next(results, _END)) is _END:
                    return
            yield result


@contextlib.contextmanager
def _as_documented_errors() -> Iterator[None]:
    """A cluster passes on only the name and the text of an error, and `error_in` knows the documented names."""
    try:
        yield
    except DataError as error:
        raise error if type(error) is DataError else DataError(str(error)) from None


def then_removing(results: beam.PCollection, folder: str) -> beam.PCollection:
    """The folder is removed once all of them are made."""
    results | "Count" >> beam.combiners.Count.Globally() | "CleanUp" >> step(lambda _: storage.remove_folder(folder))
    return results


class ScatterGather(beam.PTransform):
    """From one value to another: `plan` makes tasks of it, the workers do each, and `gather` gets the value and the
    results in the order of their tasks."""

    def __init__(
        self,
        plan: Callable[[Any], Sequence[Any]],
        work: Callable[[Any], Any],
        gather: Callable[[Any, list[Any]], Any],
    ) -> None:
        super().__init__()
        self._plan, self._work, self._gather = plan, work, gather

    def expand(self, value: beam.PCollection) -> beam.PCollection:
        results = (
            value
            | "Plan" >> flat_step(_numbered_tasks, self._plan)
            | "Distribute" >> beam.Reshuffle()
            | "Work" >> step(_numbered_result, self._work)
        )
        return value | "Gather" >> step(_gathered, self._gather, beam.pvalue.AsList(results))


_Numbered = tuple[int, int, Any]
"""A task or its result, after its number and the count of all tasks."""


def _numbered_tasks(value: Any, plan: Callable[[Any], Sequence[Any]]) -> list[_Numbered]:
    tasks = plan(value)
    return [(number, len(tasks), task) for number, task in enumerate(tasks)]


def _numbered_result(task: _Numbered, work: Callable[[Any], Any]) -> _Numbered:
    return task[0], task[1], work(task[2])


def _gathered(value: Any, gather: Callable[[Any, list[Any]], Any], numbered: Iterable[_Numbered]) -> Any:
    results = sorted(numbered, key=lambda result: result[0])
    if results and [number for number, _, _ in results] != list(range(count := results[0][1])):
        raise incomplete(len(results), count)
    return gather(value, [result for _, _, result in results])


def incomplete(done: int, expected: int, what: str = "tasks") -> RunnerError:
    """Some runners lose elements and still report success."""
    return RunnerError(f"the runner has done {done:,} of {expected:,} {what}. Nothing was published. Run it again.")


def temporary_folder(pipeline: beam.Pipeline) -> str:
    """A new one, which all workers see if the pipeline has a `temp_location`."""
    parent = pipeline.options.view_as(GoogleCloudOptions).temp_location or tempfile.gettempdir()
    return storage.make_folder(storage.absolute(f"{parent.rstrip('/')}/fullpass-{uuid.uuid4().hex}"))


def require_visible(path: str) -> None:
    if not storage.exists(path):
        cure = "Put the source and the results on an object store, or on a disk that all workers mount at the same path"
        raise RunnerError(f"the worker on {socket.gethostname()} cannot see {path}. {cure}.")


def require_versions(submitted: dict[str, str]) -> None:
    for name, version in _versions().items():
        if version != submitted[name]:
            cause = f"the worker on {socket.gethostname()} has {name} {version}"
            raise RunnerError(f"{cause}, and the job was submitted with {submitted[name]}. Install the same on both.")


@functools.cache
def _versions() -> dict[str, str]:
    python = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    return python | {name: importlib.metadata.version(name) for name in _MUST_MATCH}
