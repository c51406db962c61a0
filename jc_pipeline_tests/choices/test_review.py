import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.review.reviewed import approved_ids, reviewed_choices, set_approval, sync_choices
from jc_pipeline.core.errors import InputError
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.traces.forgetting import forget_traces
from jc_pipeline.traces.importing import import_exports
from jc_pipeline_tests.choices.logs import call, imported, message, routed, tool, write_log


def edit(study, pattern, new):
    text, count = re.subn(pattern, lambda _match: new, study.choices_file.read_text(encoding="utf-8"), count=1)
    assert count == 1, pattern
    study.choices_file.write_text(text, encoding="utf-8")


@pytest.fixture
def router(study):
    imported(study, routed(range(30)))
    return study


def test_edits_and_comments_survive_while_the_rest_follows_the_evidence(router):
    edit(router, r"approve: null", "approve: yes  # agreed on Monday\n    never_route: other")
    edit(router, r"Route the customer's message\.", "Pick the desk.")
    edit(router, r"    question:", "    # shortened on purpose\n    question:")
    assert imported(router, routed(range(30, 45))).notes == []
    choice = reviewed_choices(router)["router"]
    assert (choice.approved, choice.never_route, choice.options_from) == (True, ("other",), "prompt")
    assert choice.question.instructions.startswith("Pick the desk.")
    text = router.choices_file.read_text()
    assert "# agreed on Monday" in text
    assert "# shortened on purpose" in text
    assert 'calls: "45' in text


def test_an_import_with_nothing_new_leaves_the_file_alone(router):
    edit(router, r"approve: null", "approve: true")
    before = router.choices_file.read_bytes(), router.choices_file.stat().st_mtime_ns
    detect_choices(router)
    assert (router.choices_file.read_bytes(), router.choices_file.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    "typed",
    [
        "[no, 1.0, 007, 1.10, null, True]",
        "no, 1.0, 007, 1.10, null, True",
        "\n      - no\n      - 1.0\n      - '007'\n      - 1.10: the newest\n      - null\n      - True",
    ],
)
def test_options_stay_text_however_they_are_typed(router, typed):
    edit(router, r"options: \[.*\]", f"options: {typed}")
    set_approval(router, ["router"], True)
    imported(router, routed(range(30, 33)))
    [row] = router.tables.read(CHOICES).to_dicts()
    assert (row["options"], row["options_from"]) == (["no", "1.0", "007", "1.10", "null", "True"], "reviewer")
    assert row["approved"]


def test_a_file_saved_on_windows_reads_the_same(router):
    text = router.choices_file.read_text().replace("approve: null", "approve: TRUE")
    router.choices_file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert imported(router, routed(range(30, 33))).notes == []
    choice = reviewed_choices(router)["router"]
    assert (choice.approved, choice.options_from) == (True, "prompt")


def test_observed_options_grow_under_an_approval(study):
    def labelled(numbers, *labels):
        return [call(n, "sorter", "Sort this.", message(n), labels[n % len(labels)]) for n in numbers]

    imported(study, labelled(range(30), "keep", "drop"))
    set_approval(study, ["sorter"], True)
    imported(study, labelled(range(30, 40), "ask"))
    choice = reviewed_choices(study)["sorter"]
    assert (choice.approved, choice.question.options) == (True, ("drop", "keep", "ask"))


@pytest.mark.parametrize(
    "later",
    [
        routed(
            range(30, 60),
            system="Name the desk that is LEAST able. Reply with exactly one of: billing, shipping, other",
        ),
        routed(range(30, 60), options=("billing", "shipping", "legal")),
    ],
    ids=["wording", "options"],
)
def test_an_approval_does_not_carry_over_to_another_question(router, later):
    set_approval(router, ["router"], True)
    [notice] = imported(router, later).notes
    assert notice.startswith("router needs approval again")
    assert approved_ids(router) == set()
    assert "Approval was withdrawn" in router.choices_file.read_text()
    assert build_cases(router) == 0
    set_approval(router, ["router"], True)
    assert "withdrawn" not in router.choices_file.read_text()
    assert detect_choices(router).notes == []


def test_a_new_tool_needs_approval_again(study):
    def calls(numbers, *names):
        tools = [tool(name) for name in names]
        return [call(n, "agent", "Help.", message(n), [(names[n % len(names)], {})], tools=tools) for n in numbers]

    imported(study, calls(range(10), "search", "read"))
    set_approval(study, ["agent.tool"], True)
    [notice] = imported(study, calls(range(10, 20), "search", "read", "delete_all")).notes
    assert "delete_all" in notice
    assert approved_ids(study) == set()


def test_a_limit_on_an_option_covers_picks_that_include_it(study):
    tools = [tool("look"), tool("refund")]
    picks = ([("look", {})], [("look", {}), ("refund", {})])
    imported(study, [call(n, "agent", "Help.", message(n), picks[n % 2], tools=tools) for n in range(6)])
    edit(study, "approve: null", "never_route: [Refund]\n    option_budgets: {look: 0.02, refund: 0.01}")
    choice = reviewed_choices(study)["agent.tool"]
    assert choice.never_route == ("refund", "look + refund")
    assert choice.option_budgets == {"look": 0.02, "refund": 0.01, "look + refund": 0.01}


def test_cases_are_not_built_on_an_approval_that_a_later_import_outdates(router):
    set_approval(router, ["router"], True)
    import_exports(router, [write_log(router.root.parent, routed(range(30, 60), options=("it", "hr")))])
    assert build_cases(router) == 0


def test_a_missed_choice_can_be_added(study):
    imported(study, [call(n, "namer", "Who signs?", message(n), ("Bo", "Dana")[n % 2]) for n in range(6)])
    assert reviewed_choices(study) == {}
    edit(study, r"choices:.*", "choices:\n  signer: {site: namer, options: [Bo, Dana], approve: true}")
    sync_choices(study)
    assert study.tables.read(CHOICES).select("choice_id", "cases", "question").rows() == [("signer", 6, "Who signs?")]
    assert build_cases(study) == 6
    assert set(study.tables.read(CASES)["reference"]) == {"Bo", "Dana"}


def test_a_renamed_choice_is_not_proposed_twice(router):
    edit(router, r"  router:", "  desk:")
    imported(router, routed(range(30, 33)))
    assert list(reviewed_choices(router)) == ["desk"]


def test_ids_stay_put_when_a_larger_site_takes_the_same_name(study):
    def calls(numbers, duty, options):
        return routed(numbers, options, f"You are a router. {duty} Reply with one of: {', '.join(options)}", site=None)

    imported(study, calls(range(10), "Find the desk for this message.", ("it", "hr")))
    imported(study, calls(range(10, 60), "Say how angry the customer seems to be today.", ("calm", "cross", "livid")))
    options = {name: choice.question.options for name, choice in reviewed_choices(study).items()}
    assert options == {"router": ("it", "hr"), "router-2": ("calm", "cross", "livid")}


def test_a_forgotten_site_leaves_the_file(router):
    imported(router, routed(range(100, 103), site="secret"))
    forget_traces(router, ["t100", "t101", "t102"])
    detect_choices(router)
    assert "secret" not in router.choices_file.read_text()


@pytest.mark.parametrize(
    ("pattern", "new", "told"),
    [
        (r"approve: null", "approve: maybe", r"line \d+: choices.router.approve"),
        (r"approve: null", "aprove: true", "Did you mean `approve`"),
        (r"field: text", "field: body", "expected text, first"),
        (r"options: \[.*\]", "options: [billing]", "at least two"),
        (r"options: \[.*\]", "options: [a, b, a]", "listed twice"),
        (r"options: \[.*\]", "options: [a, b", r"line \d+: not valid YAML"),
        (r"approve: null", "never_route: [refund]", "'refund', which is not among its options"),
        (r"approve: null", "option_budgets: {other: 5}", "less than 1"),
        (r"  router:", "  my router; rm:", "cannot be an id"),
        (r"choices:\n", "choices:\n  twin: {site: router, options: [a, b]}\n", "same site and field"),
    ],
)
def test_a_mistake_is_named_and_the_file_is_left_as_typed(router, pattern, new, told):
    edit(router, pattern, new)
    typed = router.choices_file.read_bytes()
    with pytest.raises(InputError, match=told):
        set_approval(router, ["all"], True)
    assert router.choices_file.read_bytes() == typed


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.text(st.sampled_from(" \t\r\n#:-|>\"'\\{}[]&*!%@`\x1b\x85\u2028\ufeffaé0"), max_size=40),
    st.lists(st.sampled_from(["no", "1.0", "007", "~", "a: b", "#x", "- y", "é ü", "1e3"]), min_size=2, unique=True),
)
def test_any_wording_and_options_come_back_from_the_file(tmp_path_factory, noise, options):
    study = Study.open(tmp_path_factory.mktemp("odd") / "study")
    system = f"Sort{noise}it{noise}."
    tools = [tool("sort", pile={"enum": options})]
    imported(study, [call(0, f"x{noise}y", system, "hello", [("sort", {"pile": options[0]})], tools=tools)])
    set_approval(study, ["all"], True)
    assert detect_choices(study).notes == []
    [choice] = reviewed_choices(study).values()
    assert re.fullmatch(r"\w[\w.-]*", choice.id)
    assert choice.question.instructions.startswith(system)
    assert (choice.question.options, choice.options_from) == (tuple(options), "schema")


def test_approve_asks_about_each_and_all_undoes_no_rejection(study, jcp):
    imported(study, [record for site in "abcd" for record in routed(range(3), site=site)])
    asked = jcp("approve", stdin="what\ny\nn\n\n")
    assert "billing, shipping, other" in asked.stderr
    assert asked.stdout == "Approved: a\nRejected: b\nUndecided: c d\n"
    assert "Did you mean" not in jcp("approve", "c", "nonesuch", code=2).stderr
    assert approved_ids(study) == {"a"}
    jcp("approve", "--reject", "c")
    assert json.loads(jcp("approve", "--all", "--json").stdout) == {
        "approved": ["a", "d"],
        "rejected": ["b", "c"],
        "undecided": [],
    }
    assert jcp.sql("SELECT choice_id FROM choices WHERE approved ORDER BY 1") == [
        {"choice_id": "a"},
        {"choice_id": "d"},
    ]
