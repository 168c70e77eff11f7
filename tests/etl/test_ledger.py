import gzip
import json
import os

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from hypothesis import given, settings
from hypothesis import strategies as st

import etl
import transforms
from etl import preparation
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.read_tasks import Divider
from etl.read.reading import probe_source
from etl.read.staging import Stager
from etl.staging.row_keys import RowKeys
from tests.support import cut_small, write
from transforms import DataError

LINES = {
    "csv": {"good": "{n},a", "word": "oops{n},a", "short": "{n}", "long": "{n},a,b", "blank": ""},
    "jsonl": {
        "good": '{{"x": {n}}}',
        "word": '{{"x": "oops{n}"}}',
        "short": '{{"x": {n}',
        "long": "[{n}]",
        "blank": "",
    },
}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    kinds=st.lists(st.sampled_from(list(LINES["csv"])), max_size=25),
    format_=st.sampled_from(list(LINES)),
    cut=st.integers(8, 200),
)
def test_rows_read_are_those_kept_and_those_on_record_wherever_a_file_is_cut(tmp_path_factory, kinds, format_, cut):
    folder, kinds = tmp_path_factory.mktemp("ledger"), ["good"] * 30 + kinds
    lines = [LINES[format_][kind].format(n=line) + "\n" for line, kind in enumerate(kinds, 2)]
    path = write(folder / f"a.{format_}", ("x,c\n" if format_ == "csv" else "\n") + "".join(lines))
    job = transforms.Job(source={"path": path}, features={"x": "number"})
    files = list_files(job.source)
    reading = probe_source(files, Request(job.source, job.needed_fields(), batch_bytes=cut))
    divider, stager = Divider(reading), Stager(reading, RowKeys(reading.fields, False), str(folder), str(folder))
    reports = [stager.stage(task) for group in divider.group(files) for task in divider.cut(group)]

    kept = sorted(x for report in reports for file in report.staged for x in file.load()["x"].to_pylist())
    ledger = [json.loads(line) for name in sorted(folder.glob("rejected-*")) for line in name.read_text().splitlines()]
    assert kept == [line for line, kind in enumerate(kinds, 2) if kind == "good"]
    assert [(entry["file"], entry["row"], entry["field"], entry["value"]) for entry in ledger] == [
        (str(path), line, *(("x", f"oops{line}") if kind == "word" else (None, lines[line - 2].strip())))
        for line, kind in enumerate(kinds, 2)
        if kind not in ("good", "blank")
    ]
    assert sum(report.rows_read for report in reports) == len(kept) + len(ledger)


class PassedTheRead(Exception):
    pass


def prepare(tmp_path, monkeypatch, rows, layout, **source):
    """Up to the end of the first pass."""

    def stop(*_):
        raise PassedTheRead

    cut_small(monkeypatch, 20_000)
    monkeypatch.setattr(preparation, "splitter_for", stop)
    step = 1000 if layout == "files" else len(rows)
    for start in range(0, len(rows), step):
        content = "".join(["x,note\n", *(f"{x},{os.urandom(3).hex()}\n" for x in rows[start : start + step])]).encode()
        write(tmp_path / f"in/{start:06}.csv", gzip.compress(content) if layout == "gzip" else content)
    job = transforms.Job(source={"path": tmp_path / "in"} | source, features={"x": "number"})
    etl.prepare(job, tmp_path / "out", PipelineOptions([], direct_num_workers=2))


@pytest.mark.parametrize("layout", ["one", "files", "gzip"])
def test_far_too_many_bad_rows_end_the_run_early_with_examples(tmp_path, monkeypatch, layout):
    with pytest.raises(DataError, match=r"(?s)the rest was not read.*x: not a number; first at .*'n\.a\.'") as error:
        prepare(tmp_path, monkeypatch, ["1", "n.a."] * 50_000, layout)
    assert int(str(error.value).split()[0].replace(",", "")) < 10_000


@pytest.mark.parametrize("layout", ["one", "files", "gzip"])
def test_a_bad_start_does_not_end_a_run_whose_share_is_allowed(tmp_path, monkeypatch, layout):
    with pytest.raises(PassedTheRead):
        prepare(tmp_path, monkeypatch, ["not a number at all"] * 1999 + ["1"] * 198_001, layout)
