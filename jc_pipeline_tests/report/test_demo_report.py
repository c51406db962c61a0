import json
import re
from pathlib import Path

import pytest

from jc_pipeline.core.figures import duration, percent, threshold, usd
from jc_pipeline_tests.call_logs import ROUTER, call, message_of, right_answer, stub_candidate, team_of, write_settings
from jc_pipeline_tests.chromium import opened
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import Stub

HOSTILE = '</pre></script><script>alert(1)</script><img src="http://127.0.0.1:9/x" onerror=alert(2)>{{7*7}}\x1b[2J'


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    jcp = Jcp(tmp_path_factory.mktemp("demo"))
    jcp.printed = jcp("demo").stdout
    return jcp


def test_the_demo_swaps_one_site_refuses_another_and_leaves_writing_alone(demo):
    verdicts = {row["choice_id"]: row["verdict"] for row in demo.sql("FROM verdicts")}
    assert verdicts["triage"] == "swap"
    assert verdicts["check_offers.next"] != "swap"
    assert not demo.sql("FROM choices WHERE site = 'write_reply'")
    assert demo.printed.startswith("Synthetic data")
    assert re.search(r"^(swap|keep|not proven) +(\S+)", demo.printed, re.M).groups() == ("swap", "support_desk.tool")
    assert demo.sql("FROM replies WHERE site = 'support_desk' AND NOT differs LIMIT 1")


def test_a_second_run_changes_nothing(demo):
    def written():
        return {
            path: path.stat().st_mtime_ns
            for folder in ("students", "tables")
            for path in (demo.study / folder).rglob("*")
        }

    before = written()
    assert "Nothing has changed" in demo("run").stderr
    assert written() == before


def test_the_summary_is_the_same_in_every_form(demo):
    summary = json.loads(demo("report", "--json").stdout)
    (saving,) = demo.sql("FROM savings")
    assert summary["figures"][1]["value"] == usd(saving["usd_per_1000_tasks"])
    for text in (demo.printed, demo("report", "--markdown").stdout, (demo.study / "report.html").read_text()):
        assert summary["headline"] in text
        assert summary["figures"][0]["value"] in text
    assert "check_offers.next" in demo("report", "--fail-on", "not-proven", code=1).stderr


def test_every_sql_recipe_finds_something(demo):
    recipes = re.findall(r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs" / "sql.md").read_text(), re.DOTALL)
    assert len(recipes) > 5
    for recipe in recipes:
        rows = demo.sql(recipe)
        assert any(list(row.values())[-1] is not None for row in rows), recipe


def test_the_page_works_by_keyboard_on_a_phone_in_the_dark_and_in_print(demo, browser):
    page, trouble = opened(
        browser, demo.study / "report.html", viewport={"width": 390, "height": 800}, color_scheme="dark"
    )
    (verdict,) = demo.sql("FROM verdicts WHERE choice_id = 'triage'")
    explorer = page.locator("article", has=page.locator("h3", has_text="triage")).locator(".explorer")
    reading = explorer.locator(".reading:visible")
    assert reading.locator(".badge").inner_text() == "Proven"
    assert reading.locator("dd").all_inner_texts()[:2] == [
        threshold(verdict["threshold"]),
        percent(verdict["coverage"]),
    ]
    explorer.locator("input").press("End")
    assert reading.locator(".badge").inner_text().startswith("Not proven")
    assert explorer.locator("circle.picked").get_attribute("data-certified") == "False"

    first_task = page.locator(".walk:visible").inner_text()
    page.locator(".walks select").press("ArrowDown")
    assert page.locator(".walk:visible").inner_text() != first_task

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(18, 20, 23)"
    page.emulate_media(media="print")
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert trouble == []


def test_hostile_trace_text_stays_text_and_redaction_removes_it(jcp, browser):
    def entry(number):
        odd = number % 50 == 0
        message = f"{message_of(number)} canary {HOSTILE} {number}"
        logged = call(
            number, f"router{HOSTILE}", f"canary rules. {ROUTER}", "canary reply" if odd else team_of(message), message
        )
        return {**logged, "task_id": f"canary{number}{HOSTILE}"}

    with Stub(right_answer) as stub:
        write_settings(jcp.study, candidates=stub_candidate(stub.url), task_partitions=0, budget=0.1)
        done = jcp("run", write_lines(jcp.folder / "calls.jsonl", map(entry, range(200))), "--approve", "all")
    assert "Hand over" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    page, trouble = opened(browser, jcp.study / "report.html")
    assert HOSTILE[:-4] in page.locator(".example pre").first.text_content()
    assert (page.locator("img").count(), page.locator("script").count(), trouble) == (0, 2, [])

    jcp("report", "--redact", "--fail-on", "not-proven")
    shared = (jcp.study / "report.html").read_text()
    assert "canary" not in shared and str(jcp.study) not in shared


def test_the_demo_refuses_a_real_study(jcp):
    jcp("import", write_lines(jcp.folder / "calls.jsonl", [call(0, "router", ROUTER, "billing")]))
    assert "--study" in jcp("demo", code=2).stderr
    assert "Nothing has been tested" in jcp("report").stdout


def test_figures_never_round_into_a_stronger_claim():
    assert [percent(share) for share in (None, 0, 0.0001, 0.05, 0.9999, 1)] == [
        "unknown",
        "0%",
        "<0.1%",
        "5%",
        ">99.9%",
        "100%",
    ]
    assert [threshold(value) for value in (0, 0.9501, 0.95, 0.99991234)] == ["0", "0.951", "0.95", "0.999913"]
    assert [usd(amount) for amount in (None, 0, 0.00042, -3.5, 1234.5)] == [
        "unknown",
        "$0",
        "$0.00042",
        "-$3.50",
        "$1,234",
    ]
    assert [duration(ms) for ms in (0.5, 1500, 600_000)] == ["0.5 ms", "1.5 s", "10 min"]
