"""From recording to spared calls, with only a base URL changed. The agent and its main model are synthetic."""

import asyncio
import shutil
from types import SimpleNamespace

import anthropic
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from jc_pipeline import Router
from jc_pipeline.core.errors import InputError
from jc_pipeline.router.forms import PLACEHOLDER
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.live import agents
from jc_pipeline_tests.live.main_model import DESK, KEY, USD_PER_CALL, MainModel, tickets
from jc_pipeline_tests.live.studies import approve_and_export, new_study, rows, share_as_the_main_model
from jc_pipeline_tests.proxy.proxying import everything_in, lines_in, shadowing

AGENTS = {"chat": agents.on_chat, "responses": agents.on_responses, "messages": agents.on_messages}
RECORDED, LIVE = range(180), range(1000, 1050)


def client_for(api, url, key=KEY, asynchronous=False, **options):
    if api == "messages":
        kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return kind(base_url=url, api_key=key, max_retries=0, **options)
    kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
    return kind(base_url=f"{url}/v1", api_key=key, max_retries=0, **options)


def work(api, client, numbers):
    """Every other task is streamed."""
    return [AGENTS[api](client, text, stream=place % 2) for place, text in enumerate(tickets(numbers))]


@pytest.fixture(scope="module", params=list(AGENTS))
def desk(request, tmp_path_factory):
    api, jcp = request.param, Jcp(tmp_path_factory.mktemp(request.param))
    study = new_study(jcp)
    with MainModel() as model:
        with shadowing(jcp, "--upstream", "other=http://127.0.0.1:1", "--upstream", f"main={model.url}") as proxy:
            work(api, client_for(api, f"{proxy.url}/main"), RECORDED)
            assert proxy.send("GET", "/v1/models").status == 404
            assert proxy.stop()["chat_calls"] == 4 * len(RECORDED)
        policy = approve_and_export(study)
        [saving] = rows(study, "savings")
        yield SimpleNamespace(api=api, jcp=jcp, study=study, model=model, policy=policy, saving=saving)
        assert model.refusals == []


@pytest.fixture
def shipped(desk, tmp_path):
    return shutil.copytree(desk.study.root / "policy", tmp_path / "shipped")


def assert_saved_as_promised(desk, calls_before, results):
    """These few tasks have no audit or holdout, which the promise allows for."""
    spared = 4 * len(LIVE) - (desk.model.calls - calls_before)
    per_task = spared * LIVE_SHARE / len(LIVE)
    assert per_task == pytest.approx(desk.saving["calls_per_1000_tasks"] / 1000, rel=0.1)
    assert per_task * USD_PER_CALL == pytest.approx(desk.saving["usd_per_1000_tasks"] / 1000, rel=0.1)
    assert share_as_the_main_model(LIVE, results) > 0.85
    assert PLACEHOLDER in {urgency["reason"] for *_, urgency in results}
    return spared


def test_sites_and_tasks_are_found_with_no_header(desk):
    calls = [step for step in rows(desk.study, "steps") if step["kind"] == "llm"]
    assert len({step["task_id"] for step in calls}) == len(RECORDED)
    assert {(step["replayable"], step["input_tokens"]) for step in calls} == {(True, 200)}
    assert sorted(rule.field for rule in desk.policy.rules.values()) == ["json:urgent", "text", "tool"]
    assert b"(ref " not in (desk.study.root / "policy/policy.json").read_bytes()


def test_the_proxy_spares_what_was_promised_and_only_for_an_accepted_key(desk, shipped, jcp):
    route = ("--route", shipped, "--audit-rate", 0, "--holdout", 0)
    with shadowing(jcp, "--upstream", desk.model.url, *route) as proxy:
        before = desk.model.calls
        spared = assert_saved_as_promised(desk, before, work(desk.api, client_for(desk.api, proxy.url), LIVE))
        families = text_string_to_metric_families(proxy.send("GET", "/metrics").content.decode())
        samples = [sample for family in families for sample in family.samples]
        assert sum(each.value for each in samples if each.labels.get("reason") == "routed") == spared
        saved = sum(each.value for each in samples if each.name == "jcp_shadow_saved_usd")
        assert saved == pytest.approx(spared * USD_PER_CALL, rel=0.02)

        if desk.api == "responses":
            client, asked = client_for("responses", proxy.url), {"model": "desk-1", "instructions": DESK["triage"]}
            local = triage("responses", client, "Hello, my invoice charge looks wrong (ref 1)")
            assert local.model == "jcp-routed-student"
            assert client.responses.input_tokens.count(
                previous_response_id=local.id, input="And?", **asked
            ).input_tokens

        refused = (openai.AuthenticationError, anthropic.AuthenticationError)
        for number in LIVE[:5]:
            with pytest.raises(refused):
                work(desk.api, client_for(desk.api, proxy.url, "sk-wrong"), [number])
        with pytest.MonkeyPatch.context() as revoked:
            revoked.setattr(desk.model, "key", "sk-new")
            with pytest.raises(refused):
                work(desk.api, client_for(desk.api, proxy.url), LIVE[:1])
            routed = proxy.health()["routed"]
            with pytest.raises(refused):
                work(desk.api, client_for(desk.api, proxy.url), LIVE[:1])
        health = proxy.stop()
    assert (health["routed"], health["faults"], health["chat_calls"]) == (routed, 0, 0)
    assert KEY.encode() not in everything_in(jcp.folder)


def test_a_wrapped_client_does_the_same(desk, shipped):
    with Router(shipped, audit_rate=0, holdout=0) as router:
        before = desk.model.calls
        client = router.wrap(client_for(desk.api, desk.model.url))
        spared = assert_saved_as_promised(desk, before, work(desk.api, client, LIVE))
        assert sum(each.reasons["routed"] for each in router.status().values()) == spared
        assert sum(each.saved_usd for each in router.status().values()) == pytest.approx(
            spared * USD_PER_CALL, rel=0.02
        )
        with pytest.raises(InputError, match="OpenAI or Anthropic"):
            router.wrap(object())


def test_a_fault_of_ours_passes_the_call_on_and_is_said_once(desk, shipped, monkeypatch, caplog):
    def broken(*_arguments):
        raise KeyError("what a customer wrote")

    for place in ("written", "Prompt"):
        with Router(shipped, audit_rate=0, holdout=0) as router, monkeypatch.context() as changed:
            changed.setattr(f"jc_pipeline.router.live.calls.{place}", broken)
            before = desk.model.calls
            work(desk.api, router.wrap(client_for(desk.api, desk.model.url)), LIVE[:2])
            assert desk.model.calls - before == 8
    assert (caplog.text.count("KeyError"), "customer wrote" in caplog.text) == (2, False)


def triage(api, client, text, **options):
    user = {"role": "user", "content": text}
    if api == "chat":
        messages = [{"role": "system", "content": DESK["triage"]}, user]
        return client.chat.completions.create(model="desk-1", messages=messages, **options)
    if api == "responses":
        return client.responses.create(model="desk-1", instructions=DESK["triage"], input=text, **options)
    return client.messages.create(model="desk-1", system=DESK["triage"], messages=[user], max_tokens=9, **options)


def test_local_replies_pass_the_clients_strict_validation(desk, shipped):
    with Router(shipped, audit_rate=0, holdout=0) as router:
        work(desk.api, router.wrap(client_for(desk.api, desk.model.url)), [999])
        strict = router.wrap(client_for(desk.api, desk.model.url))
        strict._strict_response_validation = True
        text = "Hello, my invoice charge looks wrong (ref 1)"
        assert triage(desk.api, strict, text).model == "jcp-routed-student"
        assert "Billing." in str(list(triage(desk.api, strict, text, stream=True)))


def test_streamed_replies_are_audited_and_held_out_tasks_logged_in_an_async_client(desk, shipped):
    async def serve(router, numbers):
        async with router.wrap(client_for(desk.api, desk.model.url, asynchronous=True)) as client:
            for number, text in zip(numbers, tickets(numbers), strict=True):
                events = await triage(desk.api, client, text, stream=True, extra_headers={"X-Jcp-Task": f"t{number}"})
                assert [event async for event in events]

    with Router(shipped, audit_rate=0.5, holdout=0.2, seed=0) as router, pytest.MonkeyPatch.context() as changed:
        [name] = [name for name, rule in router.policy.rules.items() if rule.field == "text"]
        asyncio.run(serve(router, range(2000, 2040)))
        status = router.status()[name]
        assert (status.audited, status.switched_off) == (status.reasons["audit"], False)
        assert min(status.reasons[reason] for reason in ("audit", "routed", "held_out")) > 2
        assert len(lines_in(shipped / "audit/held-out")) == status.reasons["held_out"]
        changed.setattr(desk.model, "drifted", True)
        asyncio.run(serve(router, range(3000, 3200)))
        assert router.status()[name].switched_off
    assert not any("jcp" in name.lower() for _, headers, _ in desk.model.requests for name in headers)


def test_the_next_turn_works_upstream_or_the_call_is_passed_on(desk, shipped):
    def wrapped(**options):
        client = Router(shipped, audit_rate=0, holdout=0, **options).wrap(client_for(desk.api, desk.model.url))
        triage(desk.api, client, text)
        return client

    text = "Hello, my invoice charge looks wrong (ref 1)"
    if desk.api == "messages":
        client, before = wrapped(), desk.model.calls
        agents.on_messages(client, text, False, thinking={"type": "enabled", "budget_tokens": 1024})
        assert desk.model.calls - before == 4
    elif desk.api == "chat":
        for options in ({"n": 2}, {"logprobs": True}, {"stop": "."}, {"extra_body": {"guided_choice": ["billing"]}}):
            assert triage("chat", wrapped(), text, **options).model == "desk-1"
        policy = shipped / "policy.json"
        policy.write_text(policy.read_text().replace("desk-1", "gemini-3-pro"))
        client, before = wrapped(), desk.model.calls
        agents.on_chat(client, text, False, model="gemini-3-pro")
        assert desk.model.calls - before == 1
    else:
        helper = {"model": "desk-1", "instructions": DESK["helper"], "tools": agents.RESPONSES_TOOLS}
        first = wrapped().responses.create(input=text, **helper)
        [call], user = first.output, {"role": "user", "content": text}
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Found."}
        for options in (
            {"previous_response_id": first.id, "input": [result]},
            {"input": [user, call, result]},
            {"input": [user, {"type": "item_reference", "id": call.id}, result]},
        ):
            restarted = wrapped()
            assert (first.model, restarted.responses.create(**options, **helper).model) == (
                "jcp-routed-student",
                "desk-1",
            )
            assert restarted.responses.input_tokens.count(**options, **helper).input_tokens == 200
        keeps_no_text = wrapped(log_audits=False)
        assert triage("responses", keeps_no_text, text).model == "desk-1"
        assert triage("responses", keeps_no_text, text, store=False).model == "jcp-routed-student"
        assert triage("responses", wrapped(), text, conversation="conv_1").model == "desk-1"
