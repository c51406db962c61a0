"""The pages in a browser, used as a reader would."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import get_args

import numpy as np
import openai
import pytest
from playwright.sync_api import expect

import jc_pipeline
from jc_pipeline.core.figures import number, usd
from jc_pipeline.demo.agent import MAIN_MODEL, PROMPTS
from jc_pipeline.pipeline.results import write_results
from jc_pipeline.report.page import write_report
from jc_pipeline.report.queue import write_queue
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import as_text
from jc_pipeline.router.decisions import Reason
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.shadow.actions import use_actions
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.live import LIVE_COMPARISONS, LIVE_REASONS, LIVE_TRIALS
from jc_pipeline.study.schemas.runs import RUN_STEPS, RUNS
from jc_pipeline.study.store import frame_of
from jc_pipeline_tests.call_logs import write_log
from jc_pipeline_tests.chromium import opened
from jc_pipeline_tests.commands import JCP, Jcp, free_port
from jc_pipeline_tests.guides import Shell
from jc_pipeline_tests.rows import row, write_lines
from jc_pipeline_tests.scan.judges import Client
from jc_pipeline_tests.shadow.recorded import judge, record, team
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice, configure

PHONE, LAPTOP = {"width": 390, "height": 700}, {"width": 1280, "height": 700}
QUESTION = {"type": "choice", "instructions": "Which?", "options": ["a", "b", "c"]}
AGENT = """
decision = harness_may_book_noul("Find me a flight to Oslo in March. Max $900. Just book it.", lambda _: "true", "t")
print(decision.answer, decision.reason in ("routed", "audit"))
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    jcp = Jcp(tmp_path_factory.mktemp("pages") / "Jo's $HOME; agent")
    jcp("demo", "--harness")
    return Study.open(jcp.study)


def pasted(command, folder):
    """Runs it in a shell, in a folder that has no study."""
    path = f"{Path(JCP).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {name: value for name, value in os.environ.items() if name != "JCP_STUDY"} | {"PATH": path}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not (folder / "study").exists()
    return done.stdout


def copied(page, button):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button.click()
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def leave_and_come_back(page):
    page.goto("about:blank")
    page.go_back()


def card_of(page, choice_id):
    return page.locator("article", has=page.locator("h3", has_text=choice_id))


def cut_off(page):
    """What reaches past the edge of the window, or of a box that would have to be scrolled."""
    page.evaluate("document.querySelectorAll('details').forEach((details) => { details.open = true; })")
    boxes = "[document.documentElement, ...document.querySelectorAll('.scroll, .card, .row, .row > .num')]"
    return page.evaluate(f"{boxes}.filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.outerHTML)")


def focus_under_bar(page, bar, key, presses):
    covered = """(bar) => {
        const own = document.activeElement.getBoundingClientRect(), other = bar.getBoundingClientRect();
        const apart = bar.contains(document.activeElement) || document.activeElement === document.body;
        return !apart && own.height < 100 && own.top < other.bottom && own.bottom > other.top;
    }"""
    hidden = 0
    for _ in range(presses):
        page.keyboard.press(key)
        hidden += page.locator(bar).evaluate(covered)
    return hidden


def test_budget_and_volume_move_the_figures_and_only_the_studys_budget_is_proven(study, browser):
    # The surer half always agrees, and the rest differs one time in eight.
    place = np.arange(4000)
    add_choice(study, "route", 4000, {"origin": "harness", "definition": json.dumps(QUESTION)})
    answers = np.where((place % 2 == 1) & (place % 16 == 1), "b", "a").tolist()
    add_answers(study, "route", 4000, answer=answers, confidence=np.where(place % 2, 0.7, 0.99))
    configure(study, monthly_tasks=1000)
    write_results(study)
    page, trouble = opened(browser, write_report(study))
    shown = page.locator(".at-budget:visible")
    assert shown.locator("strong").all_inner_texts() == ["466", "$4.66", "3.88 min", "$4.66"]
    assert shown.locator(".badge.good").inner_text() == "Proven"

    for tasks in (7, 33, 1234, 1_000_000):
        page.fill("#monthly", str(tasks))
        assert (
            shown.locator(".monthly").text_content()
            == f"{usd(tasks * 0.005 * LIVE_SHARE)} saved a month, at {tasks:,} tasks"
        )
    page.select_option("#budget", label="10% (preview)")
    assert shown.locator("strong").all_inner_texts() == ["931", "$9.31", "7.76 min", "$9,310"]
    assert shown.locator(".badge").all_inner_texts() == ["Preview, not proven"]
    assert page.get_by_label("Other budgets").locator(".badge").all_inner_texts() == ["swap"]

    leave_and_come_back(page)
    expect(page.locator("#budget")).to_have_value("10% (preview)")
    expect(shown.locator("strong")).to_have_text(["931", "$9.31", "7.76 min", "$9,310"])
    page.fill("#monthly", "")
    assert not shown.locator(".monthly").is_visible()
    assert set(trouble) <= {"about:blank"}

    configure(study, budget=0.1)
    write_results(study)
    assert row(study, "savings")["usd_per_1000_tasks"] == pytest.approx(10 * LIVE_SHARE)  # as the preview had it


def test_what_is_copied_works_from_another_folder(demo, browser, tmp_path):
    page, _ = opened(browser, demo.report)
    commands = [text for text in page.locator("code").all_text_contents() if text.startswith("jcp ")]
    assert len(commands) == page.locator(".command:has-text('jcp ') .copy").count() > 5
    assert all(" --study '" in command for command in commands)
    pasted(copied(page, page.locator("#adopt .copy").first), tmp_path)
    assert "verdicts" in pasted(copied(page, page.locator("#method .copy")), tmp_path)

    page.click("#by-decide summary")
    for code in (copied(page, page.locator("#by-decide .copy")), (demo.root / "policy" / "snippet.py").read_text()):
        (tmp_path / "agent.py").write_text(code + AGENT)
        assert subprocess.check_output([sys.executable, "agent.py"], cwd=tmp_path, text=True) == "true True\n"


def test_adopting_starts_with_one_url_and_the_wrapped_client_routes(demo, browser, tmp_path):
    page, _ = opened(browser, demo.report)
    assert page.locator("#adopt h3").all_inner_texts()[:2] == ["Change one URL", "Or wrap the client"]
    only_by_code = page.inner_text("#by-decide p:has-text('Only this way')").rstrip(".").split("route ")[1].split(", ")
    assert [name for name in only_by_code if not name.startswith("harness.")] == ["check_offers.next"]
    pasted(page.locator("#adopt code").first.text_content(), tmp_path)
    messages = [
        {"role": "system", "content": PROMPTS["may_book"]},
        {"role": "user", "content": "Find me a flight to Oslo in March. Max $900. Just book it."},
    ]

    def routes(client):
        replies = (client.chat.completions.create(model=MAIN_MODEL, messages=messages) for _ in range(20))
        return any(reply.model.startswith("jcp-routed") for reply in replies)

    with Stub(reply=lambda _body: "yes") as upstream:
        command = page.text_content("#by-proxy .command code").replace(" URL ", f" {upstream.root} ")
        with Shell(tmp_path).serving(f"{command} --port {(port := free_port())}", port) as url:
            assert routes(openai.OpenAI(base_url=f"{url}/v1", api_key="stand-in"))
        agent = {"client": openai.OpenAI(base_url=upstream.url, api_key="stand-in")}
        exec(page.text_content("#by-wrap pre"), agent)
        assert routes(agent["client"])


def test_the_shop_is_told_as_it_is(demo, browser):
    page, _ = opened(browser, demo.report)
    card = card_of(page, "support_desk.tool")
    assert "may trigger a write" not in card.inner_text()  # it is proven for look-ups alone
    unanswered = card.locator(".mix-ups tr:has-text('No answer') .num").first.text_content()
    assert unanswered == number(row(demo, "performance", choice_id="support_desk.tool", model="student")["held_back"])
    places = page.locator(".map .place strong").all_inner_texts()
    assert places.index("support_desk") < places.index("find_customer_by_email")
    assert not re.search(r"\de-\d", page.inner_text(".map"))


def test_the_live_trial_gives_every_reason_in_words_and_fits_a_phone(study, browser):
    at = {"trial": "t", "first_at": datetime(2026, 3, 1), "last_at": datetime(2026, 3, 9)}
    counts = {"routed_tasks": 90, "held_out_tasks": 10, "main_calls": 40, "spared_calls": 160, "estimated": False}
    tables = {
        LIVE_TRIALS: [at | counts | {"policy": "p", "choices": ["route"], "verdict": "not proven"}],
        LIVE_COMPARISONS: [{"trial": "t", "metric": "main_calls", "baseline": 2, "value": 0.5, "difference": -1.5}],
        LIVE_REASONS: [at | {"site": "route", "reason": reason, "calls": 1} for reason in get_args(Reason)],
    }
    for table, rows in tables.items():
        study.tables.write(table, frame_of(table, rows))
    page, _ = opened(browser, write_report(study), viewport=PHONE)
    assert "160 of 200 calls (80%) were spared from 2026-03-01 to 2026-03-09" in page.inner_text("header")
    assert page.locator("#live tbody").first.locator("td").all_text_contents() == [
        "2",
        "0.5",
        "-1.5",
        "\N{EN DASH}",
        "\N{EN DASH}",
    ]
    assert cut_off(page) == []
    assert "\N{EN DASH}" not in page.locator("#live details td").all_text_contents()
    assert "0.5 when routed, 2 when held out" in as_text(summarize(study))


def test_a_harmful_swap_is_never_green_and_its_tasks_are_marked(demo, browser):
    page, _ = opened(browser, demo.report)
    card = card_of(page, "harness.show_offer.noul")
    assert card.locator("h3 .badge").inner_text() == "harmful"
    assert card.locator(".good, .proven, .explorer:not(.unusable)").count() == 0
    assert card.locator(".reading:visible .badge").inner_text() == "Lowered the task score: do not adopt"
    assert not re.search("show_offer", "".join(page.locator(".at-budget").all_text_contents()))

    assert page.locator(".advice .badge").first.inner_text() == "harmful"
    assert "harness.show_offer.noul, small: harmful" in as_text(summarize(demo))

    walk = page.locator(".walk:visible")
    assert walk.locator(".badge").first.inner_text() == "Harmed"
    assert walk.locator("th").all_inner_texts() == ["Original: score 1", "With menu: score 0"]

    traced, harnessed = (row(demo, "savings", origin=origin) for origin in ("traces", "harness"))
    assert page.locator(".monthly:visible").text_content().startswith(usd(traced["usd_per_month"]))
    assert f"harness tasks, {number(harnessed['calls_per_1000_tasks'])} fewer" in page.inner_text("header")


def test_steps_stay_in_line_after_a_skipped_one_and_a_cut_is_told(study, browser):
    def steps(arm, numbers):
        shared = {"task_id": "it's", "arm": arm, "mode": "harness", "kind": "tool", "name": "look", "source": "live"}
        return [shared | {"position": at, "input": str(n), "output": f"found {n}"} for at, n in enumerate(numbers)]

    ran = steps("baseline", range(100)) + steps("menu", (n for n in range(100) if n != 60))
    study.tables.write(RUN_STEPS, frame_of(RUN_STEPS, ran))
    runs = [{"task_id": "it's", "arm": arm, "mode": "harness"} for arm in ("baseline", "menu")]
    study.tables.write(RUNS, frame_of(RUNS, runs))
    page, _ = opened(browser, write_report(study))
    cells = [text.split("\n")[0] for text in page.locator(".walk td").all_inner_texts()]
    unlike = [(old, new) for old, new in zip(cells[::2], cells[1::2], strict=True) if old != new]
    assert unlike == [("look → found 60", "no such step")]
    assert "steps 51 to 90 of 100" in page.inner_text(".cut")
    assert len(json.loads(pasted(page.text_content(".cut code"), study.exports))) == 199


@pytest.mark.parametrize(
    ("cases", "wrong_every", "obstacle", "command"),
    [
        (30, 1000, "too few", "jcp run MORE_TRACES --study"),
        (600, 2, "No threshold", "jcp run --candidate NAME=URL --study"),
    ],
)
def test_with_no_swap_the_page_gives_the_obstacle_and_one_command(
    study, browser, cases, wrong_every, obstacle, command
):
    options = [f"a_long_name_for_option_{number}" for number in range(30)]
    said = [options[number % 30] for number in range(cases)]
    given = [options[(n + (n % wrong_every == wrong_every - 1)) % 30] for n in range(cases)]
    configure(study, candidates={"small": {"api": "python", "path": "small.py"}})
    add_choice(study, "route", cases, {"options": options}, reference=said)
    add_answers(study, "route", cases, "small", answer=given)
    write_results(study)
    page, _ = opened(browser, write_report(study), viewport=PHONE)
    assert obstacle in page.inner_text(".one-step")
    assert page.locator("header .command:visible code").all_text_contents() == [f"{command} {study.root}"]
    assert cut_off(page) == []
    assert not re.search("With the swaps|cases needed|Routed|Step by step", page.inner_text("main"))
    assert page.locator("svg").count() == 0  # one confidence makes no curve
    listed = page.locator(".mix-ups td.num").all_inner_texts()
    assert sum(map(int, listed)) == sum(old != new for old, new in zip(said, given, strict=True))


def test_the_report_follows_its_controls_after_back_and_hides_nothing(demo, browser):
    page, _ = opened(browser, demo.report, viewport=LAPTOP)
    explorer = card_of(page, "harness.triage.choice").locator(".explorer:visible")
    explorer.locator("input").press("Home")
    page.select_option(".walks select", index=1)
    reading, task = explorer.locator(".reading:visible").inner_text(), page.inner_text(".walk:visible")
    assert reading.startswith("Not proven")
    leave_and_come_back(page)
    expect(explorer.locator(".reading:visible")).to_have_text(reading, use_inner_text=True)
    expect(page.locator(".walk:visible")).to_have_text(task, use_inner_text=True)

    page.locator("#method .copy").focus()
    assert focus_under_bar(page, "nav", "Shift+Tab", 50) == 0
    for viewport in (LAPTOP, PHONE):
        page.set_viewport_size(viewport)
        assert cut_off(page) == []


def test_the_trace_page_leads_to_other_traces_and_follows_back(jcp, browser):
    jcp("import", write_log(jcp.folder / "log.jsonl", range(8), urgency=True))
    page, _ = opened(browser, Path(jcp("show", "--html").stdout.strip()), viewport={"width": 390, "height": 400})
    page.check(".choice [data-choice=urgency]")
    page.click(".others summary")
    page.select_option("#other", index=2)
    wanted = page.locator("#other option").nth(2).inner_text().split(":")[0]
    leave_and_come_back(page)
    expect(page.locator("#command")).to_have_text(f"jcp approve --study {jcp.study} -- urgency")
    page.locator("#expand").focus()
    assert focus_under_bar(page, "footer", "Tab", 8) == 0
    assert cut_off(page) == []
    assert page.title() != f"Trace {wanted}"
    pasted(page.text_content("#showing"), jcp.study)
    page.reload()
    assert page.title() == f"Trace {wanted}"


def test_the_queue_follows_back(study, browser, tmp_path):
    (table := tmp_path / "towns.csv").write_text("id,town\n1,BAD Oslo\n2,BAD Bergen\n")
    list(jc_pipeline.scan(table, client=Client(), study=study.root, id_column="id"))
    page, _ = opened(browser, write_queue(study))
    assert page.locator(".command code").first.text_content() == f"jcp review --study {study.root}"
    page.fill("#search", "Bergen")
    leave_and_come_back(page)
    expect(page.locator("#search")).to_have_value("Bergen")
    expect(page.locator(".entry:visible")).to_have_count(1)


def test_agreement_on_actions_is_called_that(study, browser, tmp_path):
    (code := tmp_path / "app.py").write_text("def decide(state, answers):\n    return 'queue'\n")
    use_actions(study, code)
    lines = (record(n, {"team": team(0.9 if n % 2 else 0.1)}, {"team": team(0.6 + n / 300)}) for n in range(100))
    judge(study, write_lines(tmp_path / "day.jsonl", lines))
    page, _ = opened(browser, write_report(study), viewport=LAPTOP)
    card = page.locator("article").text_content()
    assert "leads the app to the same action in 100%" in card and "Same action, no threshold" in card
    assert not re.search("agrees on|Agreement|Differ", card)
    assert page.get_by_label("Agreement", exact=True).locator("td.num").nth(1).inner_text() == "50%"
    assert cut_off(page) == []
