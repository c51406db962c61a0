import json

from jc_pipeline_tests.scan.judges import judge, lines, score_of, write

ROWS = [{"n": str(number), "city": "BAD" if number % 5 == 0 else "Oslo"} for number in range(20)]
TABLE = "n,city\n" + "".join(f"{row['n']},{row['city']}\n" for row in ROWS)


def test_batched_answers_are_cached_entry_by_entry(scan, client):
    results = scan(ROWS, batch_size=8)
    assert [len(request["questions"]) for request in client.requests] == [16, 16, 8]
    assert [result.score for result in results] == [score_of(row["city"]) for row in ROWS]
    assert sum(r.usage.input_tokens for r in results) == sum(len(json.dumps(r)) // 4 for r in client.requests)
    scan([*reversed(ROWS), {"n": "20", "city": "Rome"}], batch_size=8)
    assert [len(request["questions"]) for request in client.requests[3:]] == [2]


def test_a_batch_keeps_to_its_tokens(scan, client):
    scan(ROWS, batch_size=64, batch_tokens=2000)
    assert 1 < len(client.requests) < len(ROWS)
    assert max(len(json.dumps(request, separators=(",", ":"))) for request in client.requests) < 2 * 2000


def test_auto_batches_only_where_that_saves_tokens(scan, client):
    scan(ROWS, batch_size="auto")
    assert len(client.requests) == 20
    scan(ROWS, batch_size="auto", guidance="A long guide. " * 200)
    assert len(client.requests) == 21


def test_a_request_that_is_too_large_is_split(jcp, stub, model, tmp_path):
    too_large = 400, {"detail": {"error_type": "max_tokens_exceeded"}}
    stub.fault = lambda _number, body: too_large if len(body["questions"]) > 7 else None
    done = jcp("scan", write(tmp_path / "a.csv", TABLE), *model, "--batch-size", "20", "--id-column", "n", "-w")
    assert [result["id"] for result in lines(done.stdout)] == ["0", "5", "10", "15"]


def test_the_check_counts_what_batching_changes(jcp, stub, model, tmp_path):
    def forgetful(state, question):
        return "NORMAL" if question.instructions.get("entry", {}).get("n") == "5" else judge(state, question)

    stub.answer = forgetful
    command = "scan", write(tmp_path / "a.csv", TABLE), *model, "--batch-size", "10", "--check-batching", "50"
    checked = json.loads(jcp(*command, "--json").stdout)
    counts = [
        checked[name] for name in ("fields", "changed_labels", "warnings_alone", "lost_warnings", "gained_warnings")
    ]
    assert counts == [40, 1, 4, 1, 0]
