"""A study run from the browser, on one real web server and daemon. The tests follow its life, in order."""

import json
import re
from urllib.parse import urlencode

import duckdb
import pytest

from jc_pipeline_tests.call_logs import call, calls_of, cases_asked, right_answer, stub_candidate, write_settings
from jc_pipeline_tests.commands import Jcp, wait_until
from jc_pipeline_tests.pipeline.served import PATIENCE_S, serving
from jc_pipeline_tests.scan.judges import judge
from jc_pipeline_tests.stub_server import Stub

MARKUP = "<img src=x onerror=document.title='run'>"
DESKS = [f"the_desk_for_subject_number_{number}" for number in range(6)]
SITES = [f"sorter_{letter}" for letter in "abcde"]
DROP = """text => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "calls.jsonl"));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def export():
    calls = [entry for number in range(150) for entry in calls_of(number)]
    for site in SITES:
        prompt = f"You are {site} {MARKUP}. Reply with exactly one of: {', '.join(DESKS)}"
        calls += [call(number, site, prompt, DESKS[number % 6]) for number in range(12)]
    return "".join(json.dumps(entry) + "\n" for entry in calls)


@pytest.fixture(scope="module")
def model():
    with Stub(right_answer) as server:
        yield server


@pytest.fixture(scope="module")
def ui(tmp_path_factory, model):
    jcp = Jcp(tmp_path_factory.mktemp("ui"))
    write_settings(jcp.study, candidates=stub_candidate(model.url))
    with serving(jcp) as served:
        served.open("/")
        served.see("Next: add an export")
        served.page.evaluate(DROP, export())
        served.see("6 choices waiting")
        yield served


@pytest.fixture(scope="module")
def tested(ui):
    ui.open("/")
    ui.page.get_by_role("radiogroup", name="router").get_by_label("Approve").check()
    ui.page.get_by_role("radiogroup", name="sorter_a").get_by_label("Reject").check()
    ui.press("Save and test")
    ui.see("Next: read the report")
    return ui


def query(ui, sql):
    with duckdb.connect(ui.jcp.study / "results.duckdb", read_only=True) as connection:
        return connection.sql(sql).fetchall()


def test_a_dropped_export_shows_every_choice_with_its_options_and_evidence(ui):
    ui.open("/assets/detected_choices")
    rows = ui.page.get_by_role("row").filter(has_text="the prompt lists them")
    rows.first.scroll_into_view_if_needed()
    assert sum(", ".join(DESKS) in text for text in rows.all_inner_texts()) == len(SITES)

    ui.follow("Read and approve")
    ui.see("6 choices waiting")
    card = ui.page.locator(".choice", has_text="sorter_e")
    assert card.locator("dd code").all_inner_texts() == DESKS
    assert MARKUP in card.locator("pre").text_content()
    assert not ui.page.locator("img").count()
    card.get_by_role("link").click()
    ui.page.get_by_role("heading", name="Steps").wait_for()


def test_before_approval_materializing_says_to_approve_and_fails_nothing(ui, model):
    for path, button in (("/asset-groups", "Materialize all"), ("/assets/test_runs", "Materialize…")):
        ui.choose_partitions(path, button)
        with ui.launching() as run:
            ui.press("Launch")
        ui.see_in_log(run, "Approve a choice first")
    counts = ui.graphql('{assetNodes(assetKeys:[{path:["test_runs"]}]){partitionStats{numMaterialized numFailed}}}')
    assert counts["assetNodes"] == [{"partitionStats": {"numMaterialized": 0, "numFailed": 0}}]
    assert model.calls == 0


def test_a_mistyped_id_changes_nothing_and_the_runs_open_page_says_so(ui, model):
    before = (ui.jcp.study / "choices.yaml").read_text()
    config = {"ops": {"approval": {"config": {"approve": SITES[:4], "reject": ["ruoter"]}}}}
    ui.open(f"/locations/jc_pipeline/jobs/approve_choices/playground/setup?{urlencode({'config': json.dumps(config)})}")
    ui.press("Launch Run")
    ui.page.wait_for_url(re.compile("/runs/"))
    ui.see(re.compile("^Start(ing|ed)$"))
    # From here on the page is not loaded again.
    ui.see(re.compile("there is no choice 'ruoter'. The ids are: .*sorter_e"))
    ui.see(re.compile("^Failure$"))
    ui.see("Errored (1)")
    assert (ui.jcp.study / "choices.yaml").read_text() == before
    assert model.calls == 0


def test_another_sites_page_can_neither_approve_nor_frame(ui, model):
    before = (ui.jcp.study / "choices.yaml").read_text(), ui.runs()
    launch = (
        'mutation{launchRun(executionParams:{selector:{repositoryLocationName:"jc_pipeline",'
        'repositoryName:"__repository__",jobName:"approve_choices"}}){__typename}}'
    )
    ui.page.goto(ui.address.replace("127.0.0.1", "localhost") + "/server_info")  # to a browser, another site
    for path, body in (("/study/approvals", '{"approve": ["all"]}'), (f"/graphql?{urlencode({'query': launch})}", "")):
        with ui.page.expect_event("requestfailed"):
            send = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})"
            ui.page.evaluate(send, [ui.address + path, body])
    ui.page.set_content(f"<iframe src='{ui.address}/study/'></iframe>")
    assert not ui.page.frames[1].locator(".choice").count()
    assert ((ui.jcp.study / "choices.yaml").read_text(), ui.runs()) == before


def test_approval_on_the_page_leads_to_a_report_that_opens_from_there_and_from_its_asset(tested):
    ui = tested
    assert query(ui, "SELECT choice_id, approved FROM choices WHERE approved IS NOT NULL ORDER BY 1") == [
        ("router", True),
        ("sorter_a", False),
    ]
    ui.open("/")
    ui.follow("Open the report")
    ui.page.get_by_role("heading", name="Hand over 1 of 1", level=1).wait_for()
    ui.page.get_by_role("link", name="Traces", exact=True).click()
    ui.see("1 to 100 of 150")

    ui.open("/assets/report")
    verdict = ui.page.get_by_role("cell", name="swap", exact=True)
    verdict.scroll_into_view_if_needed()
    assert verdict.bounding_box()["height"] < 50
    ui.follow("Open the report")
    ui.see("Method and limits")
    assert ui.stale_assets() == set()


def test_a_partition_that_is_redone_can_be_queried_and_makes_the_verdicts_stale(tested, model):
    ui, asked = tested, cases_asked(model)
    answer = "SELECT round(confidence, 2) FROM answers JOIN cases USING (case_id) WHERE task_id = 't1'"
    assert query(ui, answer) == [(0.97,)]
    model.answer = lambda *question: (right_answer(*question)[0], 0.99)
    ui.choose_partitions("/assets/test_runs", "Materialize…", "t1")
    with ui.launching():
        ui.press("Launch")
    assert cases_asked(model) == asked + 1
    assert query(ui, answer) == [(0.99,)]
    assert "statistics" in ui.stale_assets()
    ui.open("/")
    ui.see("Some answers are newer than the verdicts")


def test_after_approval_materialize_all_succeeds_and_asks_nothing_twice(tested, model):
    ui, asked = tested, cases_asked(model)
    ui.choose_partitions("/asset-groups", "Materialize all")
    ui.press("Launch")

    def ended():
        backfills = ui.graphql("{partitionBackfillsOrError{...on PartitionBackfills{results{status}}}}")
        return [each for each in backfills["partitionBackfillsOrError"]["results"] if each["status"] != "REQUESTED"]

    assert wait_until(ended, 2 * PATIENCE_S, 0.5) == [{"status": "COMPLETED_SUCCESS"}]
    assert cases_asked(model) == asked
    assert ui.stale_assets() == set()


def test_a_finding_is_ruled_on_and_a_renamed_file_is_told_of_in_the_run(ui, model):
    table = ui.jcp.folder / "towns.csv"
    table.write_text(f"id,town\n1,Oslo\n2,BAD {MARKUP}\n")
    model.answer = judge
    ui.jcp("scan", table, "--id-column", "id", "--model", "small")
    model.answer = right_answer
    ui.open("/assets/findings")
    ui.follow("Open the review queue")
    field = ui.page.locator(".doubt", has_text=MARKUP)
    field.get_by_label("Note").fill("a typo")
    field.get_by_role("button", name="It is an error").click()
    ui.see(re.compile("^Saved$"))
    (ruling,) = (json.loads(line) for file in ui.jcp.study.glob("rulings/*") for line in file.read_text().splitlines())
    assert (ruling["entry_id"], ruling["decision"], ruling["note"]) == ("2", "confirmed-error", "a typo")

    wait_until(lambda: (ui.jcp.study / ".state" / "scan_tables.done").exists(), PATIENCE_S)
    with ui.launching("scan_tables") as run:
        table.rename(table.with_name("cities.csv"))
    ui.see_in_log(run, "towns.csv is gone")


def test_reaching_max_cost_is_told_of_in_the_run_and_on_the_page(tested, model):
    ui = tested
    with ui.launching("test_choices") as run:
        dear = stub_candidate(model.url, price_in=100)["small"] | {"model": "stub-dear"}
        write_settings(ui.jcp.study, candidates={"dear": dear}, max_cost=0.3)
    ui.see_in_log(run, re.compile("max_cost.*[Rr]aise"))
    ui.open("/")
    ui.see(re.compile("max_cost.*[Rr]aise"))
