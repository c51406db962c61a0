import gzip
import json

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.files import json_objects
from jc_pipeline.inputs.sheets import open_sheet

OBJECTS = [{"id": "caf\u00e9"}, {"id": "a\u2028b"}]
LINES = [json.dumps(each, ensure_ascii=False) for each in OBJECTS]


def rows_of(path):
    with open_sheet(path) as sheet:
        yield from sheet.rows


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.jsonl", "\r\n\r\n".join(LINES).encode("utf-8-sig"), [1, 3]),
        ("joined.jsonl", b"\n".join(line.encode("utf-8-sig") for line in LINES), [1, 2]),
        ("a.jsonl.GZ", gzip.compress("\n".join(LINES).encode()), [1, 2]),
        ("a.json", ("\n" + json.dumps(OBJECTS, indent=1)).encode(), [3, 6]),
    ],
)
def test_objects_are_the_same_however_they_were_saved(tmp_path, name, content, lines):
    (tmp_path / name).write_bytes(content)
    assert list(json_objects(tmp_path / name)) == list(zip(lines, OBJECTS, strict=True))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{}\n{"a": \n{}\n', "line 2: not valid JSON"),
        (b"\n[{},\n oops]", "line 3: .*not a JSON object"),
        (b"{}\n7", "line 2: .*not a JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, cause):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        list(json_objects(tmp_path / "a.jsonl"))


@pytest.mark.parametrize("read", [json_objects, rows_of])
@pytest.mark.parametrize(
    "damaged", [lambda data: data[:-9], lambda data: data[:10] + b"\xff" * 20, lambda data: data[2:]]
)
def test_damaged_gzip_is_bad_input(tmp_path, read, damaged):
    (tmp_path / "a.gz").write_bytes(damaged(gzip.compress(b"{}\n" * 9)))
    with pytest.raises(InputError, match="gzip"):
        list(read(tmp_path / "a.gz"))
