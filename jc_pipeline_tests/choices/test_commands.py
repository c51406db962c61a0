"""jcp show, jcp trace and jcp import --judge."""

import json
import shlex

import pytest

from jc_pipeline.choices.review.reviewed import approved_ids, reviewed_choices
from jc_pipeline.report.trace_view import loops_in
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.choices.logs import call, imported, message, routed, tool, write_log
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.stub_server import Stub

HOSTILE = "</pre><script>document.title='owned'</script>[bold]\x1b[2J"


def task(n):
    search = call(n, "agent", "Help.", message(n), [("search", {"q": "lamp"})], tools=[tool("search")])
    records = [
        *routed([n]),
        search,
        call(n, "agent", "Help.", message(n) + "?", [("search", {"q": "lamp"})], tools=[tool("search")]),
        call(n, "agent", "Help.", message(n) + "!", "It is on its way.", tools=[tool("search")]),
        call(n, "critic", "Start with pass or fail, then explain.", message(n), "pass: it is accurate"),
        call(n, "writer", "Write it up.", HOSTILE, HOSTILE),
    ]
    return [record | {"latency_ms": 500} for record in records]


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    jcp = Jcp(tmp_path_factory.mktemp("a study's place"))
    imported(Study.open(jcp.study), [record for n in (1, 20, 21) for record in task(n)])
    return jcp


def test_show_prints_steps_in_order_with_choices_marked(shown):
    out = shown("show", "t1").stdout
    assert "6 model calls, 2 tool calls, 3 s, 600 tokens in and 60 out" in out
    assert "Loops: agent x3" in out
    marks = [
        "* router = shipping",
        "* agent.tool = search",
        "tool search (as in 2)",
        "* agent.tool = reply",
        "* critic = pass",
    ]
    assert [out.index(mark) for mark in marks] == sorted(out.index(mark) for mark in marks)
    assert "[bold]" in out
    assert "\x1b" not in out


def test_show_says_which_calls_could_be_saved(shown):
    steps = json.loads(shown("show", "t20", "--json").stdout)["steps"]
    assert [step["site"] for step in steps if step["savable"]] == ["router"]


def test_show_names_what_is_wrong_with_an_id(shown, jcp, study):
    assert "2 traces start with 't2'" in shown("show", "t2", code=2).stderr
    assert "no trace or task 'x'" in shown("show", "x", code=2).stderr
    assert "no traces yet" in jcp("show", code=2).stderr


def test_ticking_choices_on_the_page_gives_a_command_that_works(shown, browser):
    page = browser.new_page()
    errors = []
    page.on("pageerror", errors.append)
    page.goto((shown.study / shown("show", "--html").stdout.strip()).as_uri())
    assert page.locator(".step.llm .track i").count() == 6
    assert not page.locator("#command").is_visible()
    page.locator(".step [data-choice=router]").check()
    page.locator(".choice [data-choice=critic]").check()
    assert page.locator(".choice [data-choice=router]").is_checked()
    writer = page.locator(".step").last
    assert not writer.locator("pre").last.is_visible()
    writer.locator(".what b").click()
    assert writer.locator("pre").last.inner_text() == HOSTILE
    assert (page.title(), errors) == ("Trace t1", [])
    shown(*shlex.split(page.locator("#command").inner_text())[1:])
    assert approved_ids(Study.open(shown.study)) == {"router", "critic"}


def test_loops_of_several_sites():
    loops = loops_in(["plan", "write", "check", "write", "write", "check", "write", "check", "send"])
    assert [(loop.sites, loop.times) for loop in loops] == [(["write", "check"], 3), (["write"], 2)]


def test_trace_saves_only_calls_that_hold_nothing_but_choices(jcp):
    log = write_log(jcp.folder, [record for n in range(4) for record in task(n)])
    result = json.loads(jcp("trace", log, "--price-in", 2, "--price-out", 10, "--json").stdout)
    each = (100 * 2 + 10 * 10) / 1e6
    for name, calls in (("now", 6000), ("at_best", 5000), ("if_rest_unused", 4000)):
        load = {"calls": 1, "input_tokens": 100, "output_tokens": 10, "seconds": 0.5, "cost_usd": each}
        assert result[name] == pytest.approx({key: calls * value for key, value in load.items()})
    assert (result["estimated"], result["sites"][0]["site"]) == ([], "router")
    assert not jcp.study.exists()


def test_trace_marks_estimates_and_leaves_the_unknown_unknown(jcp):
    lines = (json.dumps({"prompt": f"Is {n} odd? Answer yes or no.", "output": ("no", "yes")[n % 2]}) for n in range(8))
    out = jcp("trace", "-", "--price-in", 1, "--price-out", 1, stdin="\n".join(lines)).stdout
    rows = {" ".join(line.split()) for line in out.splitlines()}
    assert {"Main-model calls 1,000 0 100%", "Input tokens (estimated) 7,000 0 100%"} <= rows
    assert "Time in model calls unknown unknown unknown" in rows
    assert "both" in jcp("trace", "-", "--price-in", 1, code=2).stderr


def test_a_judge_rules_once_on_what_the_rules_left_unclear(study, jcp):
    unclear = [
        call(n, site, system, message(n), replies[n % 2])
        for site, system, replies in (
            ("mood", "How do they feel?", ("calm", "cross")),
            ("signer", "Who signs?", ("Bo", "Di")),
        )
        for n in range(4)
    ]
    log = write_log(jcp.folder, [*unclear, *routed(range(4))])
    asked = []

    def rule(state, _question):
        asked.append(state["site"])
        return "closed set" if state["site"] == "mood" else "free text", 0.9

    assert "--judge" in jcp("import", log).stderr
    with Stub(rule) as stub:
        with study.editing_settings() as settings:
            settings["candidates"] = {"wise": {"api": "systemone", "url": stub.url, "model": "stub-1"}}
        assert "judged 1 of 2" in jcp("import", "--judge", "wise").stderr
        jcp("import", write_log(jcp.folder, routed(range(4, 6))), "--judge", "wise")
    assert sorted(asked) == ["mood", "signer"]
    choices = reviewed_choices(study)
    assert {name: choice.approved for name, choice in choices.items()} == {"router": None, "mood": None}
    assert "wise judged it a closed set" in study.choices_file.read_text()
