from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline_tests.choices.logs import call, imported, message

ROUTE = "Reply with exactly one of: billing, other"


def run(trace, name, parent, kind="chain", **fields):
    ids = {"id": f"{trace}-{parent}-{name}", "trace_id": str(trace)}
    return {
        **ids,
        "name": name,
        "run_type": kind,
        "parent_run_id": parent,
        "start_time": "2025-03-01T10:00:00Z",
        **fields,
    }


def model_run(trace, parent, system, reply):
    record = call(trace, None, system, message(trace), reply)
    return run(trace, "ChatOpenAI", parent["id"], "llm", inputs=record["request"], outputs=record["response"])


def sites_of(study):
    return dict(study.tables.read(STEPS).filter(kind="llm")["site"].value_counts().rows())


def test_a_generic_name_gives_way_to_the_nearest_telling_parent(study):
    runs = []
    for trace in range(4):
        root = run(trace, f"handle ticket {4000 + trace}", None)
        triage = run(trace, "triage", root["id"])
        wrapper = run(trace, "RunnableSequence", triage["id"])
        runs += [root, triage, wrapper, model_run(trace, wrapper, ROUTE, "other")]
        runs.append(model_run(trace, root, "Write back.", f"Thank you for message {trace}, which we will look into."))
    imported(study, runs)
    assert sites_of(study) == {"triage": 4, "handle ticket": 4}
    assert list(reviewed_choices(study)) == ["triage"]


def test_templates_that_differ_only_deep_in_a_shared_system_prompt(study):
    persona = "You are Lumi, the assistant of a lighting shop. " + "You are polite, exact and brief. " * 8

    def calls(numbers):
        for n in numbers:
            yield call(n, None, persona + ROUTE, message(n), ("billing", "other")[n % 2])
            yield call(
                n, None, persona + "Write a reply to the customer.", message(n), f"We are sorry that {message(n)}."
            )

    imported(study, calls(range(150)))
    imported(study, calls(range(150, 160)))
    [choice] = reviewed_choices(study).values()
    assert sorted(sites_of(study).values()) == [160, 160]
    assert (sites_of(study)[choice.site], choice.question.options) == (160, ("billing", "other"))


def test_what_users_repeat_does_not_split_a_site(study):
    asks = ("Check my last invoice please.", "Write to me about the parcel.", "Review the charge on my card.")
    imported(
        study,
        [
            call(n, None, None, f"{asks[n % 3]} {message(n)}\n{ROUTE}", ("billing", "other")[n % 3 == 1])
            for n in range(60)
        ],
    )
    assert list(sites_of(study).values()) == [60]


def test_two_questions_with_the_same_options_are_two_sites(study):
    def asking(topic, n):
        return call(n, None, None, f"Is this message {topic}?\n{message(n)}\nAnswer yes or no.", ("yes", "no")[n % 2])

    imported(study, [asking(topic, n) for n in range(10) for topic in ("spam", "urgent")])
    assert set(reviewed_choices(study)) == {"is-this-message-spam", "is-this-message-urgent"}
