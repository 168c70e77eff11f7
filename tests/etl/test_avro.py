import datetime
import decimal
import io
import uuid

import fastavro
import pytest

from tests.support import read, write
from transforms import DataError

NOON = datetime.datetime(2024, 7, 1, 12, tzinfo=datetime.UTC)


def avro(path, types, rows, **options):
    schema = {"type": "record", "name": "Row", "fields": [{"name": key, "type": kind} for key, kind in types.items()]}
    fastavro.writer(content := io.BytesIO(), schema, rows, **options)
    return write(path, content.getvalue())


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_blocks_are_read_apart_and_a_damaged_file_is_named(tmp_path, codec):
    values = [None if number % 7 == 0 else str(number) if number != 50 else "bad" for number in range(300)]
    rows = [{"x": value} for value in values]
    path = avro(tmp_path / "a.avro", {"x": ["null", "string"]}, rows, codec=codec, sync_interval=100)
    for in_spans in (False, True):
        table = read(path, {"x": "number"}, batch_bytes=300, in_spans=in_spans)
        assert table.values["x"] == [value and int(value) for value in values if value != "bad"]
        assert list(table.faults) == [51]
    content = path.read_bytes()
    start = content.index(content[-16:]) + 16
    damaged = content[: start + 3] + b"\xff" * 30 + content[start + 33 :]
    for bad in (content[:-1], content[:-30], content[:40], content + b"\x80", damaged, b"x\n1\n"):
        with pytest.raises(DataError, match=r"b\.avro cannot be read"):
            read(write(tmp_path / "b.avro", bad), {"x": "number"})


def test_each_type_keeps_its_meaning(tmp_path):
    person = {"type": "record", "name": "Person", "namespace": "shop"}
    person["fields"] = [{"name": "age", "type": "int"}, {"name": "parent", "type": ["null", "Person"]}]
    columns = {
        "single": ("float", 0.1, "category", "0.1"),
        "large": ("long", 2**60 + 1, "category", str(2**60 + 1)),
        "flag": ("boolean", True, "number", 1),
        "colour": ({"type": "enum", "name": "Colour", "symbols": ["RED"]}, "RED", "category", "RED"),
        "price": (
            {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
            decimal.Decimal("1.25"),
            "number",
            1.25,
        ),
        "id": ({"type": "string", "logicalType": "uuid"}, uuid.UUID(int=1), "category", str(uuid.UUID(int=1))),
        "either": (["null", "string", "double"], 1.125, "number", 1.125),
        "steps": ({"type": "array", "items": "double"}, [1, 2], "tensor", [1, 2]),
        "at": ({"type": "long", "logicalType": "timestamp-millis"}, NOON, "datetime", "2024-07-01 12:00:00.000000Z"),
        "local": (
            {"type": "long", "logicalType": "local-timestamp-nanos"},
            10**9,
            "datetime",
            "1970-01-01 00:00:01.000000",
        ),
        "day": ({"type": "int", "logicalType": "date"}, NOON.date(), "datetime", "2024-07-01 00:00:00.000000"),
        "buyer.age": (person, {"age": 20, "parent": {"age": 50, "parent": None}}, "number", 20),
        "seller.age": (["null", "shop.Person"], None, "number", None),
        "guests.age": ({"type": "array", "items": "shop.Person"}, [{"age": 1}, {"age": 2}], "tensor", [1, 2]),
    }
    types, row = ({name.partition(".")[0]: entry[place] for name, entry in columns.items()} for place in (0, 1))
    path = avro(tmp_path / "a.avro", types | {"tags": {"type": "map", "values": "int"}}, [row | {"tags": {"a": 1}}])
    table = read(path, {name: entry[2] for name, entry in columns.items()})
    assert table.values == {name: [entry[3]] for name, entry in columns.items()}
    for name in ("tags", "buyer"):
        with pytest.raises(DataError, match=f"the column '{name}' holds"):
            read(path, {name: "number"})
