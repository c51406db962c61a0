import os
import shutil
import subprocess
import sys

import dagster as dg
import pytest

from jc_pipeline.pipeline import sensors
from jc_pipeline.pipeline.freshness import IMPORT, TEST, ask_again
from jc_pipeline.pipeline.graph import definitions_for
from jc_pipeline.pipeline.instance import prepared_home
from jc_pipeline.pipeline.partitions import BUCKETS, all_partitions, keys_by_task
from jc_pipeline.pipeline.run_notes import Stopped
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.scan import FINDINGS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import PERFORMANCE, VERDICTS
from jc_pipeline_tests.call_logs import cases_asked, message_of, stub_candidate, write_settings
from jc_pipeline_tests.proxy.proxying import decision, shadowing
from jc_pipeline_tests.stub_server import Stub


class Graph:
    def __init__(self, root):
        self.study = Study.open(root)
        self.defs = definitions_for(str(root))
        self.instance = dg.DagsterInstance.from_config(str(prepared_home(self.study)))

    def run(self, job, assets=None, **arguments):
        selection = assets and [dg.AssetKey(name) for name in assets]
        job = self.defs.resolve_job_def(job)
        return job.execute_in_process(instance=self.instance, asset_selection=selection, **arguments)

    def tick(self, sensor):
        context = dg.build_sensor_context(instance=self.instance, definitions=self.defs, resources=self.defs.resources)
        return sensor(context)

    def plotted(self, asset, figure):
        records = self.instance.fetch_materializations(dg.AssetKey(asset), limit=10, ascending=True).records
        return [record.asset_materialization.metadata[figure].value for record in records]

    def follow(self, sensor):
        request = self.tick(sensor)
        return self.run(sensor.job_name, run_config=request.run_config, tags=request.tags)


@pytest.fixture
def graph(imported):
    return Graph(imported.study)


def test_definitions_load_with_no_study_and_no_key(tmp_path):
    script = "import dagster as dg; from jc_pipeline.definitions import defs; dg.Definitions.validate_loadable(defs)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={**os.environ, "JCP_STUDY": "new"}, check=True)
    assert not list(tmp_path.iterdir())


def test_no_route_reaches_a_model_without_approval(graph, imported, stub):
    tags = all_partitions(graph.study, graph.instance)
    waiting = graph.run(TEST, tags=tags)
    assert waiting.success
    assert not waiting.get_asset_materialization_events()
    assert isinstance(graph.tick(sensors.approved_choices), dg.SkipReason)

    # The cases are left over from an approval that is then withdrawn by editing the file.
    graph.run("approve_choices", run_config={"ops": {"approval": {"config": {"approve": ["all"]}}}})
    graph.run(TEST, ["cases"])
    tags = all_partitions(graph.study, graph.instance)
    review = graph.study.choices_file
    assert review.read_text().count("approve: true") == 2
    review.write_text(review.read_text().replace("approve: true", "approve: false"))
    assert not graph.run(TEST, ["baseline_runs", "test_runs"], tags=tags).get_asset_materialization_events()
    assert graph.run(TEST, ["cases", "students", "baseline_runs", "test_runs", "statistics"], tags=tags).success
    assert stub.calls == 0


def test_sensors_run_what_is_approved_one_task_again_and_a_new_checkpoint(graph, imported, stub):
    imported("approve", "router")
    result = graph.follow(sensors.approved_choices)
    assert all(check.passed for check in result.get_asset_check_evaluations())
    assert len(graph.instance.get_materialized_partitions(dg.AssetKey("test_runs"))) == 150
    assert result.asset_materializations_for_node("cases")[0].metadata["dagster/row_count"].value == 150
    assert graph.study.tables.read(VERDICTS).select("verdict", "looks").rows() == [("swap", "many")]
    assert graph.plotted("statistics", "coverage: router, small") == [1.0]
    assert graph.plotted("savings", "calls_per_1000_tasks: traces") == [931.0]
    assert isinstance(graph.tick(sensors.approved_choices), dg.SkipReason)
    assert isinstance(graph.tick(sensors.new_checkpoints), dg.SkipReason)

    graph.run(TEST, ["test_runs"], partition_key="t42")
    assert cases_asked(stub) == 151
    assert "Ticket 42:" in stub.bodies[-1]["state"]

    stub.version, stub.answer = "stub-2", lambda _state, _question: "billing"
    retest = graph.follow(sensors.new_checkpoints)
    assert not retest.asset_materializations_for_node("baseline_runs")
    assert graph.study.tables.read(VERDICTS).select("model_version", "verdict").rows() == [("stub-2", "keep")]
    assert set(graph.study.tables.read(PERFORMANCE)["model_version"]) == {"stub-1", "stub-2"}
    assert graph.plotted("savings", "calls_per_1000_tasks: traces") == [931.0, 0.0]
    assert [check.check_name for check in retest.get_asset_check_evaluations() if not check.passed] == [
        "the_budget_is_kept"
    ]

    # Old answers must not pass for answers to an edited question.
    review = graph.study.choices_file
    review.write_text(review.read_text().replace("Send the message to a team", "Pick the team"))
    assert graph.tick(sensors.changed_inputs).skip_message == "New versions of test_inputs."
    with pytest.raises(Stopped, match="edited since it was tested"):
        graph.run(TEST, ["statistics"])


def test_a_rule_that_guards_the_verdicts_stops_the_run(graph, imported, stub):
    imported("approve", "router")
    graph.run(TEST, ["cases"])
    graph.study.tables.write(CASES, graph.study.tables.read(CASES).head(1), "twin")
    result = graph.run(TEST, tags=all_partitions(graph.study, graph.instance), raise_on_error=False)
    assert [check.check_name for check in result.get_asset_check_evaluations() if not check.passed] == [
        "case_ids_are_unique"
    ]
    assert (result.success, stub.calls) == (False, 0)


def test_a_run_and_a_sensor_name_a_damaged_file_and_a_note_is_printed_once(graph, capfd):
    steps = graph.study.tables.files(STEPS)[0]
    steps.write_bytes(steps.read_bytes()[:500])
    graph.study.settings_file.write_text("sources: [gone.jsonl]")
    told = f"{steps} is damaged. Delete it and do `jcp run`"
    run = graph.run(IMPORT, raise_on_error=False)
    assert told in run.get_step_failure_events()[0].step_failure_data.error.message
    graph.study.choices_file.write_text(graph.study.choices_file.read_text().replace("approve: null", "approve: true"))
    assert told in graph.tick(sensors.approved_choices).skip_message
    logged = [entry.user_message for entry in graph.instance.all_logs(run.run_id)]
    assert sum("gone.jsonl" in text for text in logged) == capfd.readouterr().err.count("gone.jsonl") == 1


def test_a_sensor_tries_the_same_inputs_once_unless_it_is_asked_again(graph):
    context = dg.build_sensor_context(instance=graph.instance, definitions=graph.defs, resources=graph.defs.resources)
    assert isinstance(sensors.new_exports(context), dg.RunRequest)
    assert isinstance(sensors.new_exports(context), dg.SkipReason)
    ask_again(graph.study)
    assert isinstance(sensors.new_exports(context), dg.RunRequest)


def test_sensors_leave_a_copied_study_alone(imported, stub):
    imported("approve", "--all")
    copy = Graph(shutil.copytree(imported.study, imported.folder / "received"))
    for sensor in (sensors.approved_choices, sensors.new_checkpoints, sensors.new_exports):
        assert "copied from elsewhere" in copy.tick(sensor).skip_message
    assert stub.calls == 0


def test_any_task_id_gets_a_partition_key_of_its_own():
    ids = ["t1", "a...b", "a|b", "a\nb", "a b", "a_b", "x" * 500, "", "[1,2]", "旅"]
    keys = keys_by_task(ids, most=100)
    assert len(set(keys.values())) == len(ids)
    assert keys["t1"] == "t1"
    dg.StaticPartitionsDefinition(list(keys.values()))  # refuses reserved characters

    many = keys_by_task([f"t{number}" for number in range(2000)], most=1000)
    assert len(set(many.values())) == BUCKETS
    assert keys_by_task(["t5", "t6"], most=1)["t5"] == many["t5"]


def test_sensors_take_in_recorded_traffic_and_a_changed_table_and_the_schedule_replays(jcp, stub):
    write_settings(jcp.study, candidates=stub_candidate(stub.url), task_partitions=0)
    table = jcp.folder / "tickets.csv"
    table.write_text("id,text\n1,first\n2,second\n")
    jcp("scan", table, "--id-column", "id", "--model", "small")
    table.write_text("id,text\n1,first\n2,second\n3,third\n")
    with Stub() as upstream, shadowing(jcp, "--upstream", upstream.root) as proxy:
        stub.fault = lambda _number, body: 500 if "Ticket" in str(body) else None
        for number in range(5):
            proxy.post(decision(message_of(number)))
        proxy.stop()
    stub.fault, graph = lambda _number, _body: None, Graph(jcp.study)

    graph.follow(sensors.changed_tables)
    assert set(graph.study.tables.read(FINDINGS)["entry_id"]) == {"1", "2", "3"}
    graph.follow(sensors.new_exports)
    graph.follow(sensors.approved_choices)
    assert graph.study.tables.read(VERDICTS).select("cases", "agreement").rows() == [(5, 0)]

    context = dg.build_schedule_context(graph.instance, resources=graph.defs.resources)
    request = sensors.nightly_retest(context)
    graph.run("retest_candidates", run_config=request.run_config, tags=request.tags)
    assert graph.study.tables.read(PERFORMANCE).filter("current", model="small")["failed"].to_list() == [0]
