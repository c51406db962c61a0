import csv
import datetime
import gzip
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import openpyxl
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML, YAMLError

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.output.formats import write_rows
from jc_pipeline.scan.readers.formats import reader_for
from jc_pipeline.scan.readers.yaml_values import documents
from jc_pipeline.study.settings.scan import ScanSettings
from jc_pipeline_tests.scan.judges import lines, write

STOCK = [{"sku": "007", "price": "1,50", "note": "NA"}, {"sku": "010", "price": "12,00", "note": " é "}]
SEMICOLONS = "sku;price;note\n007;1,50;NA\n010;12,00; é \n"


@pytest.fixture
def read(study, tmp_path):
    def entries(name, content=None, **options):
        path = tmp_path / name if content is None else write(tmp_path / name, content)
        return list(Job(study, ScanSettings(path=str(path), **options)).entries())

    return entries


def data(entries):
    return [entry.error or entry.data for entry in entries]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'sku,price,note\n007,"1,50",NA\n010,"12,00", é \n'),
        ("a.csv", SEMICOLONS),
        ("a.CSV", "\ufeffStock list, March;;\r\n;;\r\n" + SEMICOLONS.replace("\n", "\r\n\r\n") + ";;\r\n"),
        ("a.csv", "sep=;\n" + SEMICOLONS),
        ("a.csv", SEMICOLONS.replace(" é ", '" é "').replace(";", "; ")),
        ("a.csv", "".join(f";{line};\n" for line in SEMICOLONS.splitlines())),
        ("a.tsv", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("a.csv.gz", gzip.compress(SEMICOLONS.encode())),
        ("a.json", "\ufeff" + json.dumps(STOCK)),
        ("a.jsonl.gz", gzip.compress("\n\n".join(map(json.dumps, STOCK)).encode())),
        ("a.yaml", "- {sku: 007, price: '1,50', note: NA}\n---\n---\nsku: 010\nprice: 12,00\nnote: ' é '\n"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, name, content):
    entries = read(name, content, id_column="SKU")
    assert data(entries) == STOCK
    assert [entry.id for entry in entries] == ["007", "010"]


def test_no_column_is_lost_to_a_blank_or_repeated_heading(read):
    assert data(read("a.csv", ",a,a,b\n0,1,2,3\n")) == [{"column 1": "0", "a": "1", "a (2)": "2", "b": "3"}]


def test_header_names_the_line_where_that_cannot_be_told(read):
    assert data(read("a.csv", "Guests\n\nname\nAda\n", format_options={"header": "3"})) == [{"name": "Ada"}]


def test_each_unclosed_quote_costs_only_its_own_row(read):
    entries = read("a.csv", 'a,b\n1,"x\n2,y\n3,"z\n4,"two\nlines"\n5,"w\n6,v\n')
    assert [(entry.line, bool(entry.error) or entry.data["b"]) for entry in entries] == [
        (2, True),
        (3, "y"),
        (4, True),
        (5, "two\nlines"),
        (7, True),
        (8, "v"),
    ]


def test_format_options_override_what_is_found(read):
    options = {"delimiter": "^", "quotechar": "'", "encoding": "cp1252"}
    assert data(read("a.dat", "a^b\n'é^'^2\n".encode("cp1252"), format="csv", format_options=options)) == [
        {"a": "é^", "b": "2"}
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", '{"a": 1.10, "b": 2.5, "c": 1e400, "d": NaN}', {"a": "1.10", "b": 2.5, "c": "1e400", "d": "NaN"}),
        (
            "a.yaml",
            "{a: NO, b: 0x1F, c: 12:30, d: 7, 1: true}",
            {"a": "NO", "b": "0x1F", "c": "12:30", "d": 7, "1": True},
        ),
        ("a.yaml", "{x: &x {a: 1, b: 2}, y: {<<: *x, b: 3}}", {"x": {"a": 1, "b": 2}, "y": {"a": 1, "b": 3}}),
        ("a.toml", "a = 1.10\nb = 2020-01-02", {"a": "1.10", "b": "2020-01-02"}),
    ],
)
def test_values_keep_their_spelling(read, name, content, expected):
    assert data(read(name, content)) == [expected]


def test_records_picks_the_list_and_is_suggested(read, capsys):
    assert len(read("a.toml", "[[item]]\nn = 1\n[[item]]\nn = 2\n")) == 1
    assert "records=/item" in capsys.readouterr().err
    assert data(read("a.toml", format_options={"records": "/item"})) == [{"n": 1}, {"n": 2}]


def test_text_and_biology(read):
    prose = "# Title\r\n\r\nOne\r\ntwo\r\n"
    assert [(e.id, e.data["text"]) for e in read("a.md", prose)] == [("1", "# Title"), ("3", "One\ntwo")]
    assert [entry.id for entry in read("a.log", prose)] == ["1", "3", "4"]
    obo = "format-version: 1.2\n[Term]\nid: X:1\n! aside\nis_a: X:2\nis_a: X:3\nname: a \\\nb\n[Typedef]\nid: part_of\n"
    (term,) = read("a.obo", obo, format_options={"stanza": "Term"})
    assert (term.id, term.values) == ("X:1", {"/id/0": "X:1", "/is_a/0": "X:2", "/is_a/1": "X:3", "/name/0": "a b"})
    assert data(read("a.fa", ">p1 a b\nAC GT\n\nTT\n"))[0] == {"id": "p1", "description": "a b", "sequence": "ACGTTT"}
    assert data(read("a.gmt", "s\t\tA\tB\t\t\n")) == [{"name": "s", "description": "", "members": ["A", "B"]}]


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("a.csv", "a,b\n1,2\n3,4,5\n6,7\n", 3, "3 cells"),
        ("a.jsonl", '{"a": 1}\n{"a": \n{"a": 2}\n', 2, "not valid JSON"),
        ("a.jsonl", '{"a": 1}\n{"a": "\\ud800"}\n{"a": 2}\n', 2, "Unicode"),
        ("a.jsonl", '{"a": 1}\n' + "[" * 100_000 + '\n{"a": 2}\n', 2, "nested"),
        ("a.jsonl", '{"a": 1}\n{}\n{"a": 2}\n', 2, "no fields"),
        ("a.json", '[{"a": 1}, {"a": 1, "a": 2}, {"a": 2}]', None, "twice"),
        ("a.yaml", "- a: 1\n- {a: 1, a: 2}\n- a: 2\n", None, "twice"),
        ("a.fasta", ">a\nAC\n>b\n>c\nGT\n", 3, "sequence"),
        ("a.gmt", "a\t-\tX\nb\nc\t-\tY\n", 2, "members"),
        ("a.obo", "[Term]\nid: a\n[Term]\nnonsense\n[Term]\nid: c\n", 4, "tag: value"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_entry_fails_alone(read, name, content, line, cause):
    before, bad, after = read(name, content)
    assert (before.error, after.error, bad.line) == (None, None, line)
    assert cause in bad.error


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.json", '{"a": 1}\n{"a": 2}', {}, "line 2.*--format jsonl"),
        ("a.yaml", "a: [1\nb: 2", {}, "line 2: not valid YAML"),
        ("a.yaml", ALIAS_BOMB, {}, "aliases expand"),
        ("a.yaml", "[" * 100_000, {}, "nest"),
        ("a.yaml", "&a [*a]", {}, "anchor"),
        ("a.toml", "a = ", {}, "not valid TOML"),
        ("a.jsonl", b'{"a": "\xe9"}', {}, "encoding=cp1252"),
        ("a.csv", "a,b\ncafé,€".encode("cp1252"), {}, "--format-option encoding=cp1252"),
        ("a.jsonl.gz", gzip.compress(b'{"a": 1}')[:-9], {}, "gzip"),
        ("a.xlsx", "text", {}, "workbook"),
        ("a.parquet", "text", {}, "cannot be read"),
        ("a.db", "text" * 100, {}, "SQLite cannot read"),
        ("a.bin", "", {}, "--format"),
        ("a.csv", "a,b\n1,2", {"id_column": "c"}, "one of: a, b"),
        ("a.jsonl", '{"a": 1}', {"id_column": "c"}, "no id in 'c'"),
        ("a.csv", "a,b\n1,2", {"fields": ["a", "c"]}, "No entry has /c. The first has: /a, /b"),
        ("a.csv", "a,b\n1,2", {"format_options": {"sep": ";"}}, "delimiter"),
        ("a.csv", "a,b\n1,2", {"tables": ["t"]}, "--table"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_file_is_refused_with_its_cause(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **options)


def test_fields_may_be_nested_required_or_optional(read):
    content = '{"a": {"b/c": [5]}, "D": 1}\n{"a": {"b/c": [6]}}\n{"D": 3}\n'
    entries = read("a.jsonl", content, fields=["/a/b~1c/0"], optional_fields=["d"])
    assert [(e.values, list(e.absent)) for e in entries] == [
        ({"/D": 1, "/a/b~1c/0": 5}, []),
        ({"/a/b~1c/0": 6}, ["/d"]),
    ]


def test_a_workbook_keeps_what_its_cells_show(read, tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (["Stock list"], [], ["sku", "n", "day"], [7, 1e-12, datetime.date(2020, 1, 2)], [], ["010", "#DIV/0!"]):
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.create_sheet("Empty")
    notes = book.create_sheet("Notes")
    notes.append(["text"])
    notes.append([0.1 + 0.2])
    book.save(tmp_path / "a.xlsx")
    entries = read("a.xlsx", id_column="sku")
    assert [entry.id for entry in entries] == ["007", "010"]
    assert data(entries) == [{"sku": "007", "n": 1e-12, "day": "2020-01-02"}, {"sku": "010", "n": "#DIV/0!", "day": ""}]
    assert [entry.id for entry in read("a.xlsx")] == ["Sheet:1", "Sheet:2", "Notes:1"]
    assert data(read("a.xlsx", tables=["notes"])) == [{"text": 0.3}]


def test_sqlite_is_found_by_its_header_and_left_untouched(read, tmp_path, jcp):
    path = tmp_path / "odd ?#name"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            CREATE TABLE "a ""b" (code TEXT PRIMARY KEY, raw BLOB); INSERT INTO "a ""b" VALUES ('007', x'ff');
            CREATE TABLE loose (n); INSERT INTO loose VALUES (1), (CAST(x'ff' AS TEXT));
            CREATE VIEW seen AS SELECT 5 AS five;
        """)
    before = path.read_bytes()
    keyed, loose, broken = read(path.name)
    assert (keyed.id, keyed.data) == ('"main"."a ""b":key:["007"]', {"code": "007", "raw": "hex:ff"})
    assert (loose.id, "UTF-8" in broken.error) == ('"main"."loose":row:1', True)
    assert data(read(path.name, tables=["seen"])) == [{"five": 5}]
    listed = [(row["name"], row["type"], row["primary_key"]) for row in lines(jcp("tables", path).stdout)]
    assert listed == [('a "b', "table", ["code"]), ("loose", "table", []), ("seen", "view", [])]
    with pytest.raises(InputError, match="readonly"), reader_for(path).connected(path) as connection:
        connection.execute("DELETE FROM loose")
    assert path.read_bytes() == before


def test_duckdb_and_parquet_round_nothing(read, tmp_path):
    secret = write(tmp_path / "secret.csv", "a\n1\n")
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute(f"""
            CREATE TABLE t AS SELECT '007' AS code, 1.10::DECIMAL(5, 2) AS price, 0.1::FLOAT AS share, 3 AS n,
                '2020-01-02 03:04:05.123456789'::TIMESTAMP_NS AS seen, [{{'a': 1}}] AS parts, NULL::DATE AS day,
                '2020-01-02 03:00:00+01'::TIMESTAMPTZ AS zoned;
            ALTER TABLE t ADD PRIMARY KEY (code);
            COPY t TO '{tmp_path / "a[1].parquet"}';
            CREATE VIEW outside AS FROM '{secret}';
        """)
    row = {"code": "007", "price": "1.10", "share": 0.1, "n": 3, "seen": "2020-01-02 03:04:05.123456789"}
    row |= {"parts": [{"a": 1}], "day": None, "zoned": "2020-01-02 02:00:00+00"}
    assert data(read("a.duckdb")) == data(read("a[1].parquet")) == [row]
    assert read("a.duckdb")[0].id == '"main"."t":key:["007"]'
    with pytest.raises(InputError, match="Permission"):
        read("a.duckdb", tables=["outside"])


WORDS = st.text("abz07 ,;\t\"'\n:#-é", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=3), st.sampled_from([True, False]))
def test_yaml_reads_back_what_was_dumped(value, flow):
    yaml, text = YAML(typ="safe"), io.StringIO()
    yaml.default_flow_style = flow
    yaml.dump(value, text)
    try:
        YAML(typ="safe", pure=True).load(text.getvalue())
    except YAMLError:
        reject()  # the library refuses some of what it writes, such as {:0: null}
    assert list(documents("a.yaml", text.getvalue())) == [(1, value)]


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_text_in_yaml_output_stays_text_for_any_reader(version):
    rows, text = [{"z": ["NO", "on", "008", "1e3", "12:30", "null", "", "é\n", 7], "a": None}] * 2, io.StringIO()
    write_rows(rows, text.write, "yaml")
    assert text.getvalue().startswith("- z:")
    assert YAML(typ="safe", pure=True).load(f"%YAML {version}\n---\n{text.getvalue()}") == rows


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_reads_back_what_was_written(tmp_path_factory, pairs, delimiter):
    rows = [{"id": f"r{number}", "a": a, "b": b} for number, (a, b) in enumerate(pairs)]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "a", "b"], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    assert data(reader_for(path)(path)) == rows


def test_yaml_that_only_the_slower_parser_takes_gives_each_document_once():
    found = documents(Path("a.yaml"), "a: 1\n---\n{at: 12:30}\n---\nb: 2\n")
    assert list(found) == [(1, {"a": 1}), (2, {"at": "12:30"}), (3, {"b": 2})]
