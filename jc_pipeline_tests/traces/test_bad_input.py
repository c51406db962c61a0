"""Damaged, stray and oversized input."""

import gzip
import io
import json

import pytest
from backports import zstd
from hypothesis import given, settings
from hypothesis import strategies as st

from jc_pipeline.core.dialects.values import microseconds
from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs import json_records
from jc_pipeline.traces import batches, importing, workers
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.reading import pieces
from jc_pipeline.traces.reading.decoding import records_of
from jc_pipeline_tests.traces.exports import add, call, exchanges, lines, problems, steps, write

GOOD = lines(call(1))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"[INFO] worker started", "not a JSON object"),
        (b'{"prompt": "cut', "cut off"),
        (b'{"prompt": "a", "output": "b",}', "not valid JSON"),
        (b'{"prompt": "caf\xe9", "output": "b"}', "not UTF-8"),
        (b'{"prompt": "no reply"}', "no reply"),
        (b'{"level": "info"}', "not a known kind"),
        (b'{"span_id": "s", "attributes": [3]}', "unexpected shape"),
        (b"42", "not a record"),
        (b'{"prompt": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    ],
    ids=range(9),
)
def test_one_bad_line_is_skipped_and_listed(study, bad, cause):
    assert add(study, GOOD.encode() + bad + b"\n" + lines(call(2)).encode()).calls == 2
    ((line, message),) = problems(study)
    assert line == 2
    assert cause in message


def test_stray_lines_between_indented_records_are_listed(study):
    first, second = (json.dumps(call(number), indent=2) for number in (1, 2))
    assert add(study, f"starting, please wait\n{first}\nWARNING slow\n{second}\n").calls == 2
    assert [line for line, _message in problems(study)] == [1, 7]


def test_what_python_writes_but_json_forbids_is_read(study):
    add(study, json.dumps([call(1, latency=float("nan")), call(2, output="half \ud83d")]))
    assert ([reply for _turns, reply in exchanges(study)], problems(study)) == (["billing", "half ?"], [])


@pytest.mark.parametrize("pack", [lambda text: text, gzip.compress])
def test_a_file_that_is_cut_off_keeps_its_whole_records(study, pack):
    content = pack(json.dumps([call(number) for number in range(3000)]).encode())
    assert 1000 < add(study, content[: len(content) * 2 // 3]).calls < 3000
    assert "cut off" in problems(study)[-1][1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"[]", "no records"),
        (b'{"data": []}', "no records"),
        (b"name,age\nAda,36\n", "prompt and a reply column"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "binary"),
        (b"PAR1 and no more", "Parquet"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\x1f\x8b and no more", "damaged"),
        (b'{\n"runs": [\n{"id": 1,,}\n]}', "at line 3"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(GOOD.encode())))), "nested over"),
    ],
    ids=range(10),
)
def test_a_file_with_nothing_usable_is_an_error_that_changes_nothing(study, content, cause):
    add(study, GOOD, "first")
    before = {path: path.read_bytes() for path in study.tables.folder.rglob("*.*")}
    with pytest.raises(InputError, match=f"useless.*{cause}"):
        import_exports(study, [write(study, lines(call(2)), "second"), write(study, content, "useless")])
    assert {path: path.read_bytes() for path in study.tables.folder.rglob("*.*")} == before


def test_the_command_lists_an_unrelated_file_in_a_folder_but_refuses_it_alone(study, jcp):
    notes = write(study, "# Notes\n", "README.md")
    assert "README.md, line 1" in jcp("import", notes.parent, code=2).stderr
    write(study, GOOD)
    jcp("import", notes.parent, "-", stdin=lines(call(2)))
    assert [source for (source,) in steps(study, "source")] == [str(notes.parent / "export"), "stdin"]
    assert [row["source"] for row in jcp.sql("select source from problems")] == [str(notes)]


def test_the_command_says_each_gap_once(study, jcp):
    export = write(study, lines(call(1), call(2, output=None, model="small")))
    assert jcp("import", export).stderr.count("1 model call has no reply") == 1


def test_an_oversized_record_is_skipped(study):
    assert add(study, GOOD + lines(call(2, prompt="x" * json_records.MAX_RECORD_BYTES), call(3))).calls == 2
    assert problems(study) == [(2, "skipped: the record is over the limit of 32 MB.")]


def test_a_decompression_bomb_is_refused(study):
    with pytest.raises(InputError, match="times its size"):
        add(study, zstd.compress(GOOD.encode()) + zstd.compress(b" " * 2**24) * 1000)


@pytest.mark.parametrize(("cost", "ms"), [("0,0031", 1250), ("0.0031", 1.25)])
def test_a_point_separates_thousands_where_the_file_has_decimal_commas(study, cost, ms):
    add(study, f"prompt;output;latency_ms;cost_usd\nhi;1.250;1.250;{cost}\n")
    assert steps(study, "duration_ms", "cost_usd") == [(ms, 0.0031)]
    assert exchanges(study)[0][1] == "1.250"


def test_ambiguous_values_are_left_empty_and_listed(study):
    add(study, 'prompt,output,time,latency_ms\nhi,no,01/02/2025 10:00,"1,234"\n')
    assert steps(study, "started_at", "duration_ms") == [(None, None)]
    assert [line for line, message in problems(study) if "ambiguous" in message] == [2, 2]


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "2025-03-14T10:00:00Z",
            "2025-03-14 11:00:00+01:00",
            "2025/03/14 10:00",
            "14.03.2025 10:00",
            "3/14/2025 10:00 AM",
        ),
        *("Fri, 14 Mar 2025 10:00:00 GMT", "2025-03-14T10:00:00.000000000Z", "45730.4166666667"),
        *(1741946400, 1741946400.0, 1741946400000, "1741946400000000", 1741946400 * 10**9, [1741946400, 0]),
    ],
)
def test_times_in_any_spelling(spelling):
    assert microseconds(spelling) == 1741946400 * 10**6


LAYOUTS = {
    "lines": lambda records: lines(*records),
    "run together": lambda records: "".join(json.dumps(record, indent=1) for record in records),
    "indented lines": lambda records: "\r\n".join(json.dumps(record, indent=1) for record in records),
    "array": json.dumps,
    "indented array": lambda records: json.dumps(records, indent=2, ensure_ascii=False),
    "huge object": lambda records: json.dumps(
        {"meta": "x" * 999, "pad": "x" * 999, "data": {"spans": records}, "n": 1}
    ),
}


class Trickle(io.BytesIO):
    def read1(self, _size=-1):
        return super().read1(300)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(LAYOUTS)), st.lists(st.text('{}[],"\\\né ', max_size=30), min_size=1, max_size=40))
def test_records_are_found_wherever_the_reads_end(layout, texts):
    records = [{"prompt": text, "nested": [{"output": text}]} for text in texts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_records, "MAX_RECORD_BYTES", 1500)
        patch.setattr(json_records, "_LOOKAHEAD", 40)
        items = list(pieces.BlockScanner(Trickle(LAYOUTS[layout](records).encode()).read1))
        found = [record for _line, record in records_of(items)]
    assert found in (records, [records], [{"spans": records}])


def test_faults_inside_a_long_array_have_their_own_lines(study, monkeypatch):
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(json_records, "READ_BYTES", 2**12)
    elements = [json.dumps(call(number)) for number in range(2000)]
    elements[700], elements[1500] = '{"unknown": 1}', '{"prompt": broken}'
    assert add(study, "[\n  " + ",\n  ".join(elements) + "\n]").calls == 1998
    assert [line for line, _message in problems(study)] == [702, 1502]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("nested", [lambda record: [], lambda record: [record] * 3, lambda record: [{"id": 0}] * 3])
def test_a_long_array_is_never_cut_inside_an_element(monkeypatch, indent, nested):
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 2**16)
    plain = [{"id": number, "text": '}, {"id' * (number % 7), "runs": []} for number in range(3000)]
    records = [record | {"runs": nested(record)} for record in plain]
    found = list(records_of(pieces.BlockScanner(Trickle(json.dumps(records, indent=indent).encode()).read1)))
    assert [record for _line, record in found] == records


def test_an_otlp_batch_too_large_to_hold_gives_the_same_steps(study, monkeypatch):
    span = {"traceId": "a" * 32, "name": "work", "startTimeUnixNano": "1700000000000000000"}
    ids = [f"{number:016x}" for number in range(1, 1001)]
    resources = [{"resource": {}, "scopeSpans": [{"spans": [{**span, "spanId": each}]}]} for each in ids]
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(json_records, "READ_BYTES", 2**12)
    monkeypatch.setattr(json_records, "MAX_RECORD_BYTES", 2**12)
    add(study, json.dumps({"resourceSpans": resources}))
    assert steps(study, "step_id", "name") == [(each, "work") for each in ids]


def test_worker_processes_give_the_same_result(study, monkeypatch):
    monkeypatch.setattr(batches, "_BYTES_WORTH_WORKERS", 0)
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    monkeypatch.setattr(importing, "BATCH_BYTES", 2**20)
    padded = [call(number, prompt=f"{number} " + "x" * 20_000) for number in range(700)]
    add(study, lines(*padded[:650]) + "stray\n" + lines(*padded[650:]))
    assert problems(study) == [(651, "skipped: the line is not a JSON object.")]
    assert [turns[0][1] for turns, _reply in exchanges(study)] == [record["prompt"] for record in padded]
