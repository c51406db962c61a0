import errno
import subprocess
import sys

import pytest

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.journal import Journal
from jc_pipeline.models.cost.meter import price_of
from jc_pipeline.models.cost.prices import Price, listed_price
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.failures import CostLimitReached, ModelStopped
from jc_pipeline.models.http.hosted import call_url, completed, hosted_settings
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline_tests.commands import wait_until
from jc_pipeline_tests.models.examples import ALL_TYPES, number_in, right_answers, teams, ticket, tickets
from jc_pipeline_tests.stub_server import completion

A_CENT_A_CALL = {"price_in": 10, "price_out": 0}
WORKER = """
import sys
from pathlib import Path
from jc_pipeline.core.errors import JcpError
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.core.questions import Question, Request
from jc_pipeline.models.settings import ModelSettings

root, url, first = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
settings = ModelSettings(api="chat", url=url, model="stub-1", price_in=10, price_out=0)
team = Question("choice", "Which team?", ("billing", "shipping", "other"), {"billing": "Money matters"})
wallet = Wallet(root / "spending.json", 2)
try:
    with Evaluator("small", settings, root=root, cache=root / "cache", wallet=wallet) as model:
        list(model.evaluate_all(Request(f"ticket {n}", {"team": team}) for n in range(first, first + 500)))
except JcpError:
    sys.exit(3)
"""


@pytest.fixture
def wallet(tmp_path):
    return lambda max_cost: Wallet(tmp_path / "spending.json", max_cost)


def billing_1000_tokens(_number, _body):
    return 200, completion("A") | {"usage": {"prompt_tokens": 1000, "completion_tokens": 1}}


def test_prices():
    price = Price(2.0, 10.0, cached=0.5, cache_write=2.5)
    assert price.cost(1000, 100, 400, 100) == pytest.approx((500 * 2 + 400 * 0.5 + 100 * 2.5 + 100 * 10) / 1e6)
    assert price.cost(None, 100) is None
    assert Price(1.0, None).cost(5, 5) is None
    assert Price(0.0, 0.0).cost(None, None) == 0


@pytest.mark.parametrize(
    ("logged", "listed", "provider"),
    [
        ("Azure/gpt-4o", "gpt-4o", None),
        ("openai:gpt-4o", "gpt-4o", None),
        ("models/gemini-2.5-pro", "gemini-2.5-pro", None),
        ("claude-sonnet-4-5", "claude-sonnet-4-5", None),
        ("us.anthropic.claude-3-5-sonnet-20241022-v2:0", "us.anthropic.claude-3-5-sonnet-20241022-v2:0", "aws"),
    ],
)
@pytest.mark.parametrize("tokens", [5_000, 500_000])
def test_listed_prices_agree_with_the_librarys_own_sums(logged, listed, provider, tokens):
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=tokens, cache_read_tokens=1000, output_tokens=300)
    expected = calc_price(usage, listed, provider_id=provider).total_price
    assert listed_price(logged).cost(tokens, 300, 1000) == pytest.approx(float(expected))
    assert listed_price("my-own-model") is None


def test_hosted_names_and_routes(connect, monkeypatch):
    for maker in ("TYPESAFE", "OPENAI"):
        monkeypatch.delenv(f"{maker}_BASE_URL", raising=False)
    jev, luna = hosted_settings("jev-1.13.0"), hosted_settings("gpt-6-luna")
    assert (call_url(jev.url, jev.api), jev.key_env) == ("https://api.typesafe.ai/v1/systemone", "TYPESAFE_API_KEY")
    assert (call_url(luna.url, luna.api), luna.key_env) == ("https://api.openai.com/v1/decisions", "OPENAI_API_KEY")
    assert (hosted_settings("gpt-4o-mini").api, hosted_settings("qwen")) == ("chat", None)
    monkeypatch.setenv("TYPESAFE_BASE_URL", "http://127.0.0.1:8787")
    assert hosted_settings("jev-latest").url == "http://127.0.0.1:8787"
    assert connect("systemone", model="jev-1.13.0").settings.key_env is None  # the usual key goes to no other host
    assert call_url("http://h/api", "systemone") == "http://h/api/v1/systemone"
    assert call_url("http://h/v1beta/openai/", "chat") == "http://h/v1beta/openai/chat/completions"
    assert call_url("http://h/d/x?api-version=1", "chat") == "http://h/d/x/chat/completions?api-version=1"


def test_the_estimate_makes_no_call_and_leaves_out_what_is_cached(connect, stub):
    requests = tickets(10, ALL_TYPES)
    before = connect(key_env="UNSET_KEY", **A_CENT_A_CALL).estimate(requests)
    assert (before.calls, stub.calls) == (30, 0)
    spent = sum(response.usage.cost_usd for response in connect(**A_CENT_A_CALL).evaluate_all(requests[:4]))
    after = connect(**A_CENT_A_CALL).estimate(requests)
    assert (after.calls, after.cached) == (18, 4)
    assert before.cost_usd - after.cost_usd == pytest.approx(spent, rel=0.35)
    assert "18 calls" in str(after)
    assert "price unknown" in str(connect().estimate(requests))


def test_a_cache_write_costs_more_than_other_input_also_when_read_again(connect, stub):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cache_write_tokens": 800}}
    stub.fault = lambda _number, _body: (200, completion("A") | {"usage": usage})
    for price_in, cached in ((10, False), (20, True)):
        response = connect(model="claude-sonnet-4-5", price_in=price_in, price_out=0).evaluate_one(ticket(1))
        assert (response.cached, response.usage.cost_usd) == (
            cached,
            pytest.approx((200 + 800 * 1.25) * price_in / 1e6),
        )


def test_cost_follows_the_stated_price_and_hosting_is_not_spent(connect, stub, wallet):
    stub.fault = billing_1000_tokens
    assert connect().evaluate_one(ticket(1)).usage.cost_usd is None
    assert connect(**A_CENT_A_CALL).evaluate_one(ticket(1)).usage.cost_usd == pytest.approx(0.01)
    hosted = connect(wallet=wallet(0), price_in=0, hosting_per_1000=2)
    assert hosted.evaluate_one(ticket(2)).usage.cost_usd == pytest.approx(0.002)
    stub.fault = lambda *_: (200, completion("A") | {"usage": {"prompt_tokens": 9, "cost": 0.5}})
    with connect(wallet=wallet(None)) as evaluator:
        assert evaluator.evaluate_one(ticket(3)).usage.cost_usd == 0.5
    assert wallet(None).spent() == pytest.approx(0.5)


def test_max_cost_holds_over_runs_and_a_higher_one_resumes(connect, stub, wallet):
    stub.fault = billing_1000_tokens
    for max_cost, calls in ((0.255, 25), (0.255, 25), (0.5, 50)):
        answered = []
        with (
            pytest.raises(CostLimitReached, match="Raise max_cost"),
            connect(wallet=wallet(max_cost), **A_CENT_A_CALL) as model,
        ):
            answered.extend(model.evaluate_all(tickets(60)))
        assert stub.calls == calls
        assert wallet(None).spent() == pytest.approx(calls / 100)
    assert teams(connect(wallet=wallet(1), **A_CENT_A_CALL).evaluate_all(tickets(60))) == ["billing"] * 60
    assert sorted(map(number_in, stub.bodies)) == list(range(60))


def test_a_stop_keeps_the_questions_that_were_paid_for(connect, stub, wallet):
    stub.fault = billing_1000_tokens
    with pytest.raises(CostLimitReached):
        connect(wallet=wallet(0.025), **A_CENT_A_CALL).evaluate_one(ticket(1, ALL_TYPES))
    connect().evaluate_one(ticket(1, ALL_TYPES))
    assert stub.calls == 3


def test_an_unknown_price_is_refused_under_max_cost(connect, stub, wallet):
    for price in ({}, {"price_in": 1}):
        with pytest.raises(InputError, match="price of small is unknown"):
            list(connect(wallet=wallet(5), **price).evaluate_all(tickets(3)))
    assert stub.calls == 0


def test_a_written_reply_is_bounded_under_max_cost(connect, stub, wallet):
    stub.fault = lambda *_: (200, completion("and so", finish_reason="length"))
    result = connect(wallet=wallet(5), price_in=1, price_out=1).evaluate_one(ChatRequest([Message("user", "Go on")]))
    assert stub.bodies[0]["max_tokens"] == 4096
    assert (result.message, result.error) == (None, "the reply was cut at 4096 tokens: raise max_tokens")


def test_nothing_more_is_paid_for_once_answers_cannot_be_saved(connect, stub, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Journal, "append", full_disk)
    with pytest.raises(ModelStopped, match="No space left"):
        list(connect().evaluate_all(tickets(2000)))
    assert stub.calls <= 8


def worker(tmp_path, stub, first):
    return subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, stub.url, str(first)])


def test_workers_share_one_limit(stub, tmp_path, wallet):
    stub.fault = billing_1000_tokens
    assert [process.wait() for process in [worker(tmp_path, stub, first) for first in (0, 1000, 2000)]] == [3, 3, 3]
    assert 150 <= stub.calls <= 200
    assert wallet(None).spent() == pytest.approx(stub.calls / 100)


def test_a_killed_worker_loses_only_calls_in_flight(connect, stub, tmp_path, wallet):
    stub.fault = lambda number, _body: number > 40 and "hang"
    process = worker(tmp_path, stub, 0)
    wait_until(lambda: connect().estimate(tickets(100)).cached == 40)
    process.kill()
    process.wait()
    stub.fault = lambda *_: None
    responses = list(connect(**A_CENT_A_CALL).evaluate_all(tickets(100)))
    assert teams(responses) == right_answers(tickets(100))
    assert wallet(None).spent() >= sum(response.usage.cost_usd for response in responses if response.cached) > 0


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost", "[::1]", "10.0.0.7", "gpu-box:8000", "vllm.ml.svc"])
@pytest.mark.parametrize("named", [{"api": "chat", "model": "gpt-4o"}, {"api": "systemone"}, {"api": "decisions"}])
def test_a_server_of_the_users_own_has_no_published_price(host, named):
    assert price_of(completed(ModelSettings(url=f"http://{host}/v1", **named))) is None
    assert price_of(completed(ModelSettings(url="https://api.openai.com/v1", **named))).input > 0
