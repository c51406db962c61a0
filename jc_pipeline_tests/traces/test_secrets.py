"""Every secret here is made up."""

import json
import random
import re
import sqlite3

import polars as pl
import pytest

from jc_pipeline.core.secrets import REMOVED
from jc_pipeline.pipeline.results import upgrade
from jc_pipeline.traces import span_store
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline_tests.choices.logs import routed
from jc_pipeline_tests.traces.exports import MESSAGES, add, call, exchanges, lines, steps, stored

MARK = "Zq7Xv9Kw"
SECRET = f"{MARK}4{MARK}2{MARK}8{MARK}"
SETTINGS = [
    *({name: SECRET} for name in ("api_key", "apiKey", "OPENAI_API_KEY", "aws_secret_access_key", "azure_ad_token")),
    *({name: SECRET} for name in ("client_secret", "password", "token", "accessToken")),
    {"extra_headers": {"Team": SECRET}},
    {"headers": {"Content-Type": "application/json", "X-Team": SECRET}},
    {"mcp_servers": [{"url": "https://example.com", "authorization_token": SECRET}]},
    {"tools": [{"type": "mcp", "authorization": SECRET, "headers": {"Authorization": f"Bearer {SECRET}"}}]},
]
TEXTS = [
    f"403 for https://example.com/v1?alt=sse&key={SECRET}",
    f"https://example.com/mcp?api_key={SECRET}&x=1",
    f"Incorrect API key provided: {SECRET}",
    f"Authorization: Bearer {SECRET}",
    f"Client(api_key='{SECRET}')",
    f"{{'headers': {{'X-Team': '{SECRET}'}}}}",
    f"postgres://app:{SECRET}@db/shop",
    f"My key:\nsk-proj-{SECRET}",
    f"AIza{SECRET}",
]


def everything(study):
    tables = (pl.read_parquet(path).write_json() for path in study.root.rglob("*.parquet"))
    return stored(study) + "".join(tables).encode()


def leaks(study):
    return re.findall(rb".{0,40}%b" % MARK.encode(), everything(study))


def leaky():
    for number, settings in enumerate(SETTINGS):
        body = {"model": "m", "messages": MESSAGES, **settings}
        yield {"task_id": number, "request": body, "response": "billing"}
        yield {
            "id": f"r{number}",
            "run_type": "chain",
            "inputs": {"config": json.dumps(settings)}
            if "token" not in settings and "extra_headers" not in settings
            else settings,
        }
    for number, text in enumerate(TEXTS):
        yield call(number, error=text)
        yield call(number, output=text)
        yield {"messages": [{"role": "user", "content": text}, *[{"role": "assistant", "content": "Noted"}] * 2]}


def test_no_secret_is_stored_and_the_calls_are_whole(study):
    add(study, lines(*leaky()))
    assert leaks(study) == []
    assert [(turn["role"], turn["content"]) for turn in MESSAGES] == exchanges(study)[0][0]
    assert (f"403 for https://example.com/v1?alt=sse&key={REMOVED}",) in steps(study, "error")


def test_no_piece_of_a_secret_is_left_wherever_a_prompt_is_cut(study):
    draw = random.Random(1)
    prompts = (
        f"{'a ' * draw.randrange(70, 100)}{draw.choice(TEXTS)}{' b' * draw.randrange(70, 100)}" for _ in range(300)
    )
    add(study, lines(*(call(number, prompt=prompt) for number, prompt in enumerate(prompts))))
    assert leaks(study) == []


@pytest.mark.parametrize(
    "text",
    [
        '{"authorization": "granted", "next_page_token": "8f2k1", "headers": {"Subject": "Hello"}}',
        "I forgot my password: what now? See task-force-on-a-very-long-name and risk-assessment-2025-final-v2.",
        "client = Client(api_key=os.environ['KEY'], password=password)",
    ],
)
def test_what_only_looks_like_one_stays(study, text):
    properties = {name: {"type": "string", "description": "Who asks"} for name in ("api_key", "headers", "password")}
    parameters = {"type": "object", "properties": properties}
    add(study, lines(call(1, prompt=text, output=text, tools=[{"name": "send", "parameters": parameters}])))
    [logged] = logged_calls(study)
    assert (logged.request.messages[0].content, logged.reply.content) == (text, text)
    assert logged.request.tools[0].parameters == parameters


def test_an_earlier_study_is_scrubbed_with_its_history_and_pages(study, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(span_store, "screened", lambda frame, _payloads: frame)
        add(study, lines(*leaky(), *routed(range(5))))
    study.publish()
    (study.root / "trace.html").write_text(TEXTS[0])
    history = study.state / "dagster/history/runs/index.db"
    history.parent.mkdir(parents=True)
    event = {"md_str": f"| {TEXTS[0]} |", "rows": {"__class__": "TableMetadataEntryData", "records": [f"sk-{MARK}"]}}
    with sqlite3.connect(history) as database:
        database.execute("CREATE TABLE event_logs AS SELECT ? AS event", [json.dumps(event)])
    (study.root / "tables/FORMAT").write_text("1\n")
    before = steps(study, "step_id")
    assert leaks(study)

    upgrade(study)
    assert leaks(study) == []
    assert steps(study, "step_id") == before
    assert REMOVED in json.loads(database.execute("SELECT event FROM event_logs").fetchone()[0])["md_str"]
    database.close()


def test_a_secret_is_removed_however_deep_it_lies(study):
    deep = "[" * 700 + json.dumps(SETTINGS[0]) + "]" * 700
    add(study, f'{{"id": "r", "run_type": "chain", "inputs": {{"state": {deep}}}}}')
    assert (len(steps(study, "name")), leaks(study)) == (1, [])
