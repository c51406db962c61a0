import os
import shutil
import subprocess
from pathlib import Path

import pytest

from jc_pipeline.study.damage import damage_in
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.commands import JCP


@pytest.fixture
def released(jcp):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), jcp.study)
    return jcp


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def test_every_file_that_is_cut_is_named_and_no_sound_one(released):
    study = Study.open(released.study)
    assert damage_in(study, thorough=True) is None
    files = [file for folder in ("tables/*", "students/*", ".state") for file in study.root.glob(f"{folder}/*")]
    files = [file for file in files if file.suffix in (".parquet", ".zst", ".json", ".npz")]
    assert len({file.suffix for file in files}) == 4
    for file in files:
        whole = file.read_bytes()
        cut(file)
        assert damage_in(study, thorough=True).startswith(f"{file} is damaged. ")
        file.write_bytes(whole)


def test_the_way_out_works(released):
    released("run")
    verdicts = released.sql("SELECT choice_id, verdict, cases FROM verdicts ORDER BY 1")
    for weights in released.study.glob("students/*/weights.npz"):
        cut(weights)
    assert "weights.npz is damaged" in released("export", code=2).stderr
    released("run")
    released("export")

    kept = ("spans", "looks", "splits", "checkpoints")
    tables = [file for file in released.study.glob("tables/*/*.parquet") if file.parent.name not in kept]
    for table in tables:
        cut(table)
    assert ".parquet is damaged. Delete " in released("report", code=1).stderr
    for table in tables:
        table.unlink()
    released("run")
    assert released.sql("SELECT choice_id, verdict, cases FROM verdicts ORDER BY 1") == verdicts

    cut(released.study / "results.duckdb")
    assert "only a copy" in released("sql", "FROM steps", code=2).stderr
    (released.study / "tables" / "FORMAT").write_bytes(b"\xff")
    assert "FORMAT is damaged" in released("report", code=2).stderr


@pytest.mark.skipif(os.name == "nt", reason="it uses POSIX permissions")
def test_a_read_only_study_of_either_format_gives_its_report(released, tmp_path):
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if as_user and not shutil.which("setpriv"):
        pytest.skip("root can write to anything")

    def read_only_report():
        before = {file: file.stat().st_mtime_ns for file in released.study.rglob("*")}
        subprocess.run(["chmod", "-R", "a-w", released.study], check=True)
        environment = released.environment({"TMPDIR": str(tmp_path)})
        done = subprocess.run([*as_user, JCP, "report"], env=environment, capture_output=True, text=True, check=True)
        subprocess.run(["chmod", "-R", "u+w", released.study], check=True)
        assert {file: file.stat().st_mtime_ns for file in released.study.rglob("*")} == before
        return done.stdout, Path(done.stderr.split("Report: ")[-1].strip()).read_text()

    first_format = read_only_report()
    usual = released("report").stdout, (released.study / "report.html").read_text()
    assert first_format == usual == read_only_report()
