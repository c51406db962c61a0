"""The real web server and daemon."""

import json
import queue
import urllib.request
from contextlib import suppress

import dagster as dg
import psutil

from jc_pipeline.pipeline.instance import prepared_home, wipe_history
from jc_pipeline_tests.call_logs import STUDENT, write_log, write_settings
from jc_pipeline_tests.commands import free_port, wait_until


def graphql(port, query):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    )
    with suppress(OSError), urllib.request.urlopen(request, timeout=60) as reply:
        return json.load(reply).get("data")


@dg.job
def idle():
    pass


def test_a_run_is_followed_as_it_is_written_and_history_can_begin_again(study):
    """A run's page subscribes in this way."""
    for _ in range(2):
        home, seen = str(prepared_home(study)), queue.SimpleQueue()
        with dg.DagsterInstance.from_config(home) as writer, dg.DagsterInstance.from_config(home) as page:
            assert page.all_asset_keys() == []
            run = writer.create_run_for_job(idle)
            writer.report_runless_asset_event(dg.AssetMaterialization("table"))
            writer.report_engine_event("before", run)
            cursor = page.get_records_for_run(run.run_id).cursor
            page.watch_event_logs(run.run_id, cursor, lambda entry, _cursor, seen=seen: seen.put(entry.message))
            for message in ("first", "second", "third"):
                writer.report_engine_event(message, run)
                assert seen.get(timeout=30) == message
        wipe_history(study)


def test_a_dropped_file_and_an_edited_approval_lead_to_a_report(jcp, browser):
    write_settings(jcp.study, candidates=STUDENT, task_partitions=0)
    port, review = free_port(), jcp.study / "choices.yaml"
    server = jcp.start("ui", "--port", port)
    try:
        wait_until(lambda: (graphql(port, "{assetNodes{id}}") or {}).get("assetNodes"), 300, 1)
        family = psutil.Process(server.pid).children(recursive=True)
        listening = [each for process in family for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

        write_log(jcp.folder / "calls.jsonl", range(400)).rename(jcp.study / "exports" / "calls.jsonl")
        wait_until(review.exists, 300)
        assert not (jcp.study / "report.html").exists()
        review.write_text(review.read_text().replace("approve: null", "approve: true"))
        succeeded = '{runsOrError(filter:{pipelineName:"test_choices",statuses:[SUCCESS]}){...on Runs{results{id}}}}'
        wait_until(lambda: graphql(port, succeeded)["runsOrError"]["results"], 300, 1)
        assert jcp.sql("SELECT choice_id, verdict FROM verdicts") == [{"choice_id": "router", "verdict": "swap"}]
        assert "Hand over 1 of 1" in (jcp.study / "report.html").read_text()

        page = browser.new_page()
        page.route(lambda url: f"127.0.0.1:{port}" not in url, lambda route: route.abort())
        page.goto(f"http://127.0.0.1:{port}/assets/test_runs", timeout=120_000)
        page.get_by_text("One row per case and candidate").first.wait_for(timeout=120_000)
        page.close()
    finally:
        server.terminate()
        assert server.wait(120) == 0
    assert not psutil.wait_procs(family, timeout=60)[1]
