import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import read, write
from transforms import DataError, JobError


def read_times(tmp_path, texts, **options):
    path = write(tmp_path / "a.csv", "when|x\n" + "".join(f"{text}|1\n" for text in texts))
    table = read(path, {"when": {"type": "datetime", **options}})
    return [datetime.datetime.fromisoformat(text) if text else None for text in table.values["when"]], table.faults


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2024-03-25", "2024-03-25T00:00"),
        ("2024/3/25 9:05", "2024-03-25T09:05"),
        ("20240325T090507", "2024-03-25T09:05:07"),
        ("2024-03-25T09:05:07.25Z", "2024-03-25T09:05:07.25+00:00"),
        ("2024-03-25 09:05:07.123456789", "2024-03-25T09:05:07.123456"),
        ("2024-03-25 09:05:07 -0530", "2024-03-25T09:05:07-05:30"),
        ("2024-03-25 09:05:07 UTC", "2024-03-25T09:05:07+00:00"),
        ("25/03/2024", "2024-03-25T00:00"),
        ("3/25/24 12:05 AM", "2024-03-25T00:05"),
        ("03/25/2024 09:05:07 PM", "2024-03-25T21:05:07"),
        ("04.03.2024 09:05", "2024-03-04T09:05"),
        ("25-Mar-2024", "2024-03-25T00:00"),
        ("March 25th, 2024", "2024-03-25T00:00"),
        ("Mon, 25 Mar 2024 09:05:07 GMT", "2024-03-25T09:05:07+00:00"),
        ("Mon Mar 25 09:05:07 2024", "2024-03-25T09:05:07"),
        ("Mon Mar  4 09:05:07 CET 2024", "2024-03-04T09:05:07+01:00"),
        ("Mon Mar 25 09:05:07 +0000 2024", "2024-03-25T09:05:07+00:00"),
        ("Mon Mar 25 2024 09:05:07 GMT+0100 (Central European Standard Time)", "2024-03-25T09:05:07+01:00"),
        ("25/Mar/2024:09:05:07 +0100", "2024-03-25T09:05:07+01:00"),
        ("3/25/2024 9:05 PM PDT", "2024-03-25T21:05-07:00"),
        ("2024-07-25 09:05 America/New_York", "2024-07-25T09:05-04:00"),
        ("2040-07-25 09:05 America/New_York", "2040-07-25T09:05-04:00"),
        ("2024-03-25T09:05:07+01:00[Europe/Paris]", "2024-03-25T09:05:07+01:00"),
        ("2024-03-25 09:05:07 -0500 CDT", "2024-03-25T09:05:07-05:00"),
        ("25MAR2024:09:05:07", "2024-03-25T09:05:07"),
        ("20240325090507", "2024-03-25T09:05:07"),
        ("2024-Mar-25", "2024-03-25T00:00"),
        ("March 2024", "2024-03-01T00:00"),
        ("2024年3月25日 9:05", "2024-03-25T09:05"),
    ],
)
def test_usual_spellings(tmp_path, text, meant):
    assert read_times(tmp_path, [text, "", "NaT"]) == ([datetime.datetime.fromisoformat(meant), None, None], {})


def test_a_zone_with_several_meanings_and_a_time_alone_name_their_option(tmp_path):
    texts = ["2024-01-25 09:00 CST", "09:00", "2024-01-25 09:00 XYZ", "2024-01-25"]
    assert [fault.reason.split("`")[1] for _, fault in sorted(read_times(tmp_path, texts)[1].items())] == [
        "timezone",
        "format",
        "format",
    ]
    for zone, hour in (("America/Chicago", 15), ("Asia/Shanghai", 1)):
        assert read_times(tmp_path, texts, timezone=zone)[0][0].hour == hour


def test_impossible_times_are_rejected(tmp_path):
    times, faults = read_times(
        tmp_path, ["2024-02-29", "2023-02-29", "2024-13-01", "2024-01-01 25:00", "soon", "17000"]
    )
    assert (times, sorted(faults)) == ([datetime.datetime(2024, 2, 29)], [3, 4, 5, 6, 7])
    assert "`unit`" in faults[7].reason


def test_day_and_month_are_told_apart_by_other_rows_or_by_format_and_never_guessed(tmp_path):
    assert read_times(tmp_path, ["03/04/2024", "13/04/2024", "14/04/2024"])[0][0] == datetime.datetime(2024, 4, 3)
    assert read_times(tmp_path, ["03/04/2024", "04/13/2024", "04/14/2024"])[0][0] == datetime.datetime(2024, 3, 4)
    times, faults = read_times(tmp_path, ["03/04/2024", "30/02/2024"], format="%d/%m/%Y")
    assert (times, list(faults)) == ([datetime.datetime(2024, 4, 3)], [3])
    with pytest.raises(DataError, match=r"row 2: '03/04/2024' in 'when' could have the day or the month.*`format"):
        read_times(tmp_path, ["03/04/2024"])


def test_milliseconds_read_as_seconds_are_rejected(tmp_path):
    path = write(tmp_path / "a.csv", "when\n1700000000\n1700000000000\n")
    table = read(path, {"when": {"type": "datetime", "unit": "s"}})
    assert table.values["when"] == [1.7e9]
    assert "`unit: s`" in table.faults[3].reason


def test_now_and_the_year_0_are_no_times_and_a_format_names_each_part_once(tmp_path):
    assert sorted(read_times(tmp_path, ["01/02/2024", "now", "today"], format="%d/%m/%Y")[1]) == [3, 4]
    assert list(read_times(tmp_path, ["2024-01-01", "0000-01-01"])[1]) == [3]
    with pytest.raises(JobError, match="not a strftime format"):
        read_times(tmp_path, ["01/02/2024 09:05"], format="%d/%m/%Y %H:%m")


def test_a_written_time_among_counts_is_on_the_clock_of_the_zone(tmp_path):
    path = write(tmp_path / "a.csv", "when\n1700000000\n2024-07-01 12:00\n2024-07-01 12:00Z\n")
    table = read(path, {"when": {"type": "datetime", "unit": "s", "timezone": "Europe/Oslo"}})
    meant = [datetime.datetime.fromisoformat(f"2024-07-01T12:00{zone}").timestamp() for zone in ("+02:00", "Z")]
    assert table.values["when"] == [1700000000, *meant]


def test_missing_and_replace_name_times_that_are_stored_as_such(tmp_path):
    days = [datetime.date(1900, 1, 1), datetime.date(2000, 1, 2), datetime.date(2024, 3, 25)]
    pq.write_table(pa.table({"when": days}), path := tmp_path / "a.parquet")
    when = {"type": "datetime", "replace": {"2000-01-02": "2020-05-06"}}
    found = read(path, {"when": when}, missing=["1900-01-01", "unknown"]).values["when"]
    assert [text[:10] for text in found] == ["", "2020-05-06", "2024-03-25"]


def test_iso_8601_is_read_beside_a_format(tmp_path):
    moments, faults = read_times(tmp_path, ["03/04/2024", "2024-03-04"], format="%d/%m/%Y")
    assert (moments, faults) == ([datetime.datetime(2024, 4, 3), datetime.datetime(2024, 3, 4)], {})
