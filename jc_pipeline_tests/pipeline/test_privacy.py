import stat

import duckdb
import polars as pl

from jc_pipeline_tests.call_logs import ROUTER, STUDENT, call, calls_of, stub_candidate, write_settings
from jc_pipeline_tests.rows import write_lines

CANARY = "zanzibarquokka"


def holders_of(text, study):
    """Every file of a study that holds the text, looking inside compressed tables too."""

    def holds(path):
        if path.suffix == ".parquet":
            return text in repr(pl.read_parquet(path).rows())
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as database:
                tables = [name for (name,) in database.sql("SHOW TABLES").fetchall()]
                return any(text in repr(database.sql(f'FROM "{name}"').fetchall()) for name in tables)
        return text.encode() in path.read_bytes()

    return {str(path.relative_to(study)) for path in study.rglob("*") if path.is_file() and holds(path)}


def test_forget_leaves_no_trace_and_files_are_private(jcp, stub):
    secrets = [f"secret{number}" for number in range(12)]
    calls = [
        {**call(0, "router", ROUTER, "billing", f"{CANARY} invoice {task_id}"), "task_id": task_id}
        for task_id in secrets
    ]
    log = write_lines(jcp.folder / "calls.jsonl", calls + [each for number in range(300) for each in calls_of(number)])
    write_settings(jcp.study, candidates=STUDENT | stub_candidate(stub.url), task_partitions=0)
    jcp("run", log, "--approve", "all")
    jcp("export")
    holders = holders_of(CANARY, jcp.study)
    assert "results.duckdb" in holders
    for name in holders:
        path = jcp.study / name
        modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, *path.parents) if jcp.study in each.parents]
        assert any(mode & 0o077 == 0 for mode in modes), name

    assert "12 traces, 12 cases and 1 student" in jcp("forget", *secrets).stdout
    assert holders_of(CANARY, jcp.study) == holders_of("secret11", jcp.study) == set()
    assert jcp.sql("SELECT verdict FROM verdicts WHERE model = 'student'") == [{"verdict": "not proven"}]

    jcp("run", log)
    assert holders_of(CANARY, jcp.study) == set()
    assert jcp.sql("SELECT count(*) AS steps FROM steps") == [{"steps": 300}]
    assert "no trace or task absent" in jcp("forget", "absent", code=2).stderr


def test_opening_a_study_runs_none_of_its_code(jcp):
    mark = jcp.folder / "ran"
    jcp.study.mkdir()
    (jcp.study / "model.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "def evaluate(request):\n"
        "    team = request['state'].split()[0]\n"
        "    shares = {'billing': 0, 'delivery': 0, 'account': 0, team: 1}\n"
        "    answer = {'type': 'choice', 'choice': team, 'probabilities': shares}\n"
        "    return {'model': 'mine', 'answers': {name: answer for name in request['questions']}}\n"
    )
    write_settings(jcp.study, candidates={"mine": {"api": "python", "path": "model.py"}}, task_partitions=0)
    calls = [call(n, "router", ROUTER, team, f"{team} {n}") for n, team in enumerate(["billing", "account"] * 45)]
    log = write_lines(jcp.folder / "calls.jsonl", calls)
    assert "Hand over" in jcp("run", log, "--approve", "all").stdout
    mark.unlink()
    for command in (["report"], ["sql", "FROM verdicts"], ["show"], ["export"], ["import"], ["forget", "t1"]):
        jcp(*command)
    assert not mark.exists()
