import subprocess
import sys

import pytest

from jc_pipeline.core.atomic import replacing, write_atomically
from jc_pipeline.core.journal import Journal
from jc_pipeline.study.schemas import TABLES


def test_every_table_exists_from_the_start(jcp, study):
    assert {row["name"] for row in jcp.sql("SHOW TABLES")} == {name for name in TABLES if TABLES[name].published}
    assert jcp.sql("SELECT 1.5 AS half, count(*) AS n FROM verdicts") == [{"half": 1.5, "n": 0}]
    assert "nowhere" in jcp("sql", "FROM nowhere", code=2).stderr
    assert "read-only" in jcp("sql", "DELETE FROM steps", code=2).stderr


def test_a_newer_format_is_refused(jcp, study):
    (study.root / "tables" / "FORMAT").write_text("99\n")
    assert "Upgrade jc-pipeline" in jcp("sql", "SELECT 1", code=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("level: 0.9\nbudgit: 0.1\n", "line 2: budgit: no such setting. Did you mean `budget`?"),
        ("budget: 5\n", "line 1: budget: Input should be less than 1"),
        ("candidates:\n  a: {api: chat, url: 'http://127.0.0.1:1/v1', api_key: sk-hidden}\n", "line 2"),
        ("a: [sk-hidden\nb: 1\n", "not valid YAML"),
        ("a: sk-hidden\na: sk-hidden\n", "line 2: not valid YAML (a duplicate key)"),
        ("- sk-hidden\n", "line 1"),
    ],
)
def test_a_mistake_in_the_settings_is_placed_and_never_quoted(jcp, study, text, message):
    study.settings_file.write_text(text)
    error = jcp("report", code=2).stderr
    assert message in error
    assert "sk-hidden" not in error


def test_the_database_has_a_format_that_old_clients_read(jcp, study):
    (row,) = jcp.sql("SELECT tags['storage_version'] AS needs FROM duckdb_databases() WHERE database_name = 'results'")
    assert row["needs"] == "v1.0.0+"


def test_a_table_that_the_disk_refuses_is_an_os_error(study):
    script = (
        "import resource, sys, polars as pl; from pathlib import Path\n"
        "from jc_pipeline.study.schemas.traces import PROBLEMS; from jc_pipeline.study.store import Store\n"
        "rows = pl.select(line=pl.int_range(10**5).shuffle(0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); Store(Path(sys.argv[1])).write(PROBLEMS, rows)"
    )
    done = subprocess.run([sys.executable, "-c", script, study.tables.folder], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("OSError: [Errno 27] File too large")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_atomically(tmp_path / "table", "old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "table") as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("table", "old")]


def test_a_journal_drops_only_a_torn_line(tmp_path):
    first = Journal(tmp_path)
    first.append(b"1")
    first.close()
    with first.files()[0].open("ab") as file:
        file.write(b'{"torn')
    first.append(b"2")
    assert list(Journal(tmp_path).lines()) == [b"1\n", b"2\n"]


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [(["--help"], "polars duckdb numpy dagster"), (["sql", "SELECT 1"], "polars dagster"), (["report"], "dagster")],
)
def test_commands_load_only_what_they_need(jcp, arguments, absent):
    script = (
        "import atexit, sys; from jc_pipeline.cli.main import main\n"
        f"atexit.register(lambda: print('loaded', [name for name in {absent.split()} if name in sys.modules])); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], env=jcp.environment(), capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "loaded []"
