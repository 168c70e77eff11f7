import gzip
import json
import os

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from hypothesis import given, settings
from hypothesis import strategies as st

import etl
import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.chunks import read_chunks
from etl.read.inventory import stage_chunk
from etl.read.read_tasks import ReadPlan, cut_file, group_files
from etl.read.reading import probe_source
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
    tasks = [task for group in group_files(ReadPlan(reading, files.copy, False)) for task in cut_file(group)]
    staged = [stage_chunk(chunk, str(folder), str(folder)).chunks[0] for task in tasks for chunk in read_chunks(task)]

    kept = sorted(x for chunk in staged if chunk.file for x in chunk.file.load()["x"].to_pylist())
    ledger = [json.loads(line) for name in sorted(folder.glob("rejected-*")) for line in name.read_text().splitlines()]
    assert kept == [line for line, kind in enumerate(kinds, 2) if kind == "good"]
    assert [(entry["file"], entry["row"], entry["field"], entry["value"]) for entry in ledger] == [
        (str(path), line, *(("x", f"oops{line}") if kind == "word" else (None, lines[line - 2].strip())))
        for line, kind in enumerate(kinds, 2)
        if kind not in ("good", "blank")
    ]
    assert sum(chunk.header.report.rows_read for chunk in staged) == len(kept) + len(ledger)


def prepare(tmp_path, monkeypatch, rows, layout, **source):
    cut_small(monkeypatch, 20_000)
    step = 1000 if layout == "files" else len(rows)
    for start in range(0, len(rows), step):
        content = "".join(["x,note\n", *(f"{x},{os.urandom(3).hex()}\n" for x in rows[start : start + step])]).encode()
        write(tmp_path / f"in/{start:06}.csv", gzip.compress(content) if layout == "gzip" else content)
    job = transforms.Job(source={"path": tmp_path / "in"} | source, features={"x": "number"})
    return etl.prepare(job, tmp_path / "out", PipelineOptions([], direct_num_workers=2))


@pytest.mark.parametrize("layout", ["one", "files", "gzip"])
def test_far_too_many_bad_rows_end_the_run_early_with_examples(tmp_path, monkeypatch, layout):
    with pytest.raises(DataError, match=r"(?s)the rest was not read.*x: not a number; first at .*'n\.a\.'") as error:
        prepare(tmp_path, monkeypatch, ["1", "n.a."] * 50_000, layout)
    assert int(str(error.value).split()[0].replace(",", "")) < 10_000


@pytest.mark.parametrize("layout", ["one", "files", "gzip"])
def test_a_bad_start_does_not_end_a_run_whose_share_is_allowed(tmp_path, monkeypatch, layout):
    manifest = prepare(tmp_path, monkeypatch, ["not a number at all"] * 1999 + ["1"] * 198_001, layout)
    assert manifest["rows"]["rejected"] == 1999
