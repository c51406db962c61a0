import msgspec
import pytest

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.questions import Answer, Question, Request, Response
from jc_pipeline.models import remote
from jc_pipeline.models.cache import forget_replies
from jc_pipeline_tests.models.examples import ALL_TYPES, APIS, TEAM, number_in, ticket, tickets
from jc_pipeline_tests.stub_server import Stub


def stored_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("api", APIS)
def test_a_rerun_makes_no_call_and_keeps_the_original_usage(connect, stub, tmp_path, api):
    requests = tickets(20, ALL_TYPES)
    first = list(connect(api).evaluate_all(requests))
    calls = stub.calls
    again = connect(api, timeout_s=5, concurrency=2)
    assert again.current_version() == "stub-1"
    assert list(again.evaluate_all(requests)) == [msgspec.structs.replace(r, cached=True) for r in first]
    assert stub.calls == calls
    assert b"ticket" not in stored_in(tmp_path)
    assert b"billing" not in stored_in(tmp_path)


def test_anything_that_can_change_the_answer_misses(connect):
    connect().evaluate_one(ticket(1))
    reversed_options = msgspec.structs.replace(TEAM, options=TEAM.options[::-1])
    assert not connect().evaluate_one(ticket(1, {"team": reversed_options})).cached
    for change in ({"model": "other"}, {"temperature": 2}, {"extra_body": {"seed": 1}}, {"prompt": "{{ state }}"}):
        assert not connect(**change).evaluate_one(ticket(1)).cached
    assert not connect(cache=None).evaluate_one(ticket(1)).cached


def test_refresh_replaces_what_was_cached(connect, stub):
    connect().evaluate_one(ticket(1))
    stub.answer = lambda *_: ("other", 0.75)
    assert not connect(refresh=True).evaluate_one(ticket(1)).cached
    assert connect().evaluate_one(ticket(1)).answers["team"].confidence == pytest.approx(0.75)


def test_identical_requests_in_flight_are_sent_once(connect, stub):
    stub.latency = 0.05
    responses = list(connect().evaluate_all(tickets(3) * 700))
    assert stub.calls == 3
    assert sum(not response.cached for response in responses) == 3


@pytest.mark.parametrize("listing", [None, {"models": [{"name": "latest"}]}], ids=["listed", "unexplained"])
def test_a_moved_alias_misses_and_the_old_answers_stay(connect, stub, listing):
    stub.listing = listing
    assert connect(model="latest").evaluate_one(ticket(1)).version == "stub-1"
    assert connect(model="latest").evaluate_one(ticket(1)).cached
    stub.version = "stub-2"
    moved = connect(model="latest").evaluate_one(ticket(1))
    assert (moved.version, moved.cached) == ("stub-2", False)
    watcher = connect(model="latest")
    assert watcher.current_version() == "stub-2"
    stub.version = "stub-1"
    assert watcher.current_version() == "stub-1"
    assert watcher.evaluate_one(ticket(1)).cached
    assert [number_in(body) for body in stub.bodies].count(1) == 2


@pytest.mark.parametrize("fact", ["root", "meta", "created", "watch"])
def test_a_new_checkpoint_under_an_old_name_misses(connect, stub, tmp_path, fact):
    def serve(number):
        facts = {
            "root": {"root": f"/w/{number}"},
            "meta": {"meta": {"size": number}},
            "created": {"owned_by": "library"},
        }
        stub.listing = {"data": [{"id": "stub-1", "created": number, **facts.get(fact, {})}]}
        (tmp_path / "weights").write_text(str(number))
        return connect(watch="weights" if fact == "watch" else None)

    first = serve(1).evaluate_one(ticket(1))
    assert serve(1).evaluate_one(ticket(1)).cached
    second = serve(2).evaluate_one(ticket(1))
    assert not second.cached
    assert first.version != second.version == serve(2).current_version()


def test_weights_are_noticed_on_a_server_that_was_not_ready_at_first(connect, stub, monkeypatch):
    async def no_list(_endpoint, _url):
        return None

    stub.listing = {"data": [{"id": "stub-1", "meta": {"size": 1}}]}
    early = connect(cache=None)
    with monkeypatch.context() as loading:
        loading.setattr(remote.Endpoint, "get", no_list)
        assert early.evaluate_one(ticket(1)).version == "stub-1"
    monkeypatch.setattr(remote, "_LOOK_AGAIN_S", 0)
    assert early.evaluate_one(ticket(1)).version == connect(cache=None).current_version() != "stub-1"


def test_the_time_of_listing_is_not_a_version(connect, stub):
    for now in (1, 2):
        stub.listing = {"data": [{"id": "stub-1", "root": "stub-1", "created": now, "owned_by": "vllm"}]}
        assert connect().evaluate_one(ticket(1)).version == "stub-1"
    assert stub.calls == 1


def test_cached_answers_outlive_the_server_and_the_key(connect):
    with Stub() as server:
        connect(url=server.url, key_env="UNSET_KEY", key="k").evaluate_one(ticket(1))
    assert connect(url=server.url, key_env="UNSET_KEY").evaluate_one(ticket(1)).cached
    assert connect(url=server.url, key_env="UNSET_KEY", key="k").current_version() == "stub-1"


def test_only_the_failed_question_is_asked_again(connect, stub):
    stub.fault = lambda _number, body: "urgent" in str(body) and "nonsense"
    assert [bool(a.error) for a in connect().evaluate_one(ticket(1, ALL_TYPES)).answers.values()] == [
        False,
        True,
        False,
    ]
    stub.fault = lambda *_: None
    response = connect().evaluate_one(ticket(1, ALL_TYPES))
    assert list(response.answers) == list(ALL_TYPES)
    assert not any(answer.error for answer in response.answers.values())
    assert stub.calls == 4


def test_one_response_never_mixes_versions(connect, stub):
    stub.listing = {"data": []}
    stub.fault = lambda _number, body: "urgent" in str(body) and "nonsense"
    connect().evaluate_one(ticket(1, ALL_TYPES))
    stub.fault, stub.version, stub.answer = lambda *_: None, "stub-2", lambda _, question: (question.options[0], 0.75)
    response = connect().evaluate_one(ticket(1, ALL_TYPES))
    assert response.version == "stub-2"
    assert [answer.confidence for answer in response.answers.values()] == pytest.approx([0.75] * 3)


def test_a_torn_or_damaged_line_is_only_a_miss(connect, tmp_path):
    with connect(concurrency=1) as evaluator:
        list(evaluator.evaluate_all(tickets(4)))
    (journal,) = tmp_path.rglob("*.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(lines[0] + lines[1][:60] + b"\0\0\n" + lines[2] + lines[3][:-9])
    assert [response.cached for response in connect().evaluate_all(tickets(4))] == [True, False, True, False]


def test_answers_from_a_packed_request_can_be_kept_for_an_entry(connect):
    evaluator, entry = connect("systemone"), Request("entry", {"team": TEAM})
    assert evaluator.recall(entry) is None
    response = evaluator.evaluate_one(ticket(1))
    evaluator.remember(entry, response)
    assert connect("systemone").recall(entry).answers == response.answers


def test_chat_replies_are_cached_and_can_be_forgotten(connect, stub, tmp_path):
    stub.reply = lambda _body: "Dear Ada"
    request = ChatRequest([Message("user", "Write to her")])
    with connect() as evaluator:
        first, second = evaluator.evaluate_all([request, request])
        evaluator.evaluate_one(ticket(1))
    assert connect().evaluate_one(request) == second == msgspec.structs.replace(first, cached=True)
    assert stub.calls == 2
    forget_replies(tmp_path / "cache")
    assert b"Ada" not in stored_in(tmp_path)
    assert connect().evaluate_one(ticket(1)).cached


class C:
    """A client that may not be called."""


def test_a_cache_written_by_the_first_release_still_serves(connect, tmp_path):
    written = {
        "version.json": '{"reported":"small"}',
        "answers/1.jsonl": '["3d9c35a75734eb78eea2bce24ae346a79ea1739a3f1ae8a0",'
        "[1.8e9,[null,null,null,null,0.011],false,[[0,[0.625,0.375],null]]]]",
        "replies/1.jsonl": '["3d9c35a75734eb784037e2c3f709001e494f85a3ca7af30c",'
        '{"message":{"role":"assistant","content":"Hello"},"usage":{"latency_ms":0.004},"version":"small"}]',
    }
    for name, line in written.items():
        write_atomically(tmp_path / "cache" / "83c2233ec2888066ba3cb983e4653b6b" / name, line + "\n")
    evaluator = connect("python", client=C(), temperature=2)
    answer = evaluator.evaluate_one(Request("text", {"team": Question("choice", "Which?", ("a", "b"))})).answers["team"]
    assert (answer.answer, answer.confidence) == ("a", 0.625)
    for extras in ({}, {"top_p": 0.5}):
        assert evaluator.evaluate_one(ChatRequest([Message("user", "Hi")], extras=extras)).message.content == "Hello"


def test_requests_that_differ_in_an_extra_do_not_share_a_reply(connect, stub):
    for extras in ({}, {"top_p": 0.5}, {"top_p": 0.9}, {"top_p": 0.5}):
        connect().evaluate_one(ChatRequest([Message("user", "Hi")], extras=extras))
    assert stub.calls == 3


def test_a_confidence_that_was_given_is_kept(connect):
    evaluator = connect("systemone")
    answer = Answer("billing", {"billing": 0.9, "shipping": 0.1, "other": 0.0}, confidence=0.4)
    evaluator.remember(ticket(1), Response({"team": answer}, evaluator.current_version()))
    assert connect("systemone").evaluate_one(ticket(1)).answers["team"].confidence == 0.4
