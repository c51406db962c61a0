"""A million synthetic rows of 6 fields through a stub server, and again after one edit. Takes several minutes."""

import duckdb

from jc_pipeline_tests.benchmarks.bench_scan import calls_to, scan_cost, write_table
from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.stub_server import stub_process


def run(folder, quick):
    rows = 100_000 if quick else 1_000_000
    table, study = write_table(folder / "airports.csv", rows), folder / "study"
    with stub_process() as url:
        first = scan_cost(table, url, study)
        yield Figure(f"Scan {rows:,} rows: peak memory", first.peak_mb, "MB", f"target 1,000; {first.wall_s:.0f} s")
        with table.open("r+b") as file:
            file.seek(-3, 2)
            file.write(b"ZZ")
        calls = calls_to(url)
        again = scan_cost(table, url, study)
        beside = f"target 1; {again.wall_s:.0f} s, {again.peak_mb:,.0f} MB"
        yield Figure("Requests after one row is edited", calls_to(url) - calls, "", beside)
    with duckdb.connect(study / "results.duckdb", read_only=True) as connection:
        assert connection.sql("SELECT count(label) FROM findings").fetchall() == [(rows * 6,)]
