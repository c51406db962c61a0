"""For the proxy's benchmarks: a stand-in upstream whose bytes follow from the request, and a policy to route by."""

import json
import re

from jc_pipeline_tests.benchmarks.raw_http import serve, serving

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
TURNS = 30
_NUMBER = re.compile(rb"x-number: *(\d+)", re.IGNORECASE)
_FILLER = "I have looked through the order again, and there is one more thing that I would like to raise with you. "


def conversation(number, size=6000, routable=True):
    """The system prompt and thirty turns of about so many bytes in all."""
    from jc_pipeline_tests.live.main_model import DESK, ticket

    padding = (_FILLER * (size // len(_FILLER)))[: size // TURNS - 34]
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"{number * 31 + n} {padding}"} for n in range(TURNS)]
    system = DESK["triage" if routable else "helper"]
    return system, [*turns, {"role": "user", "content": ticket(number)[0]}]


def request_of(api, number, stream=False, **shape):
    system, turns = conversation(number, **shape)
    body = {
        "chat": {"messages": [{"role": "system", "content": system}, *turns]},
        "responses": {"instructions": system, "input": turns},
        "messages": {"system": system, "messages": turns, "max_tokens": 50},
    }[api]
    return json.dumps({"model": "desk-1", **body, "stream": stream}).encode()


def reply_to(api, number, stream):
    """The status, the type, and the body in pieces."""
    if number % 97 == 96:
        return 429, "application/json", [b'{"error": {"message": "slow down %d"}}' % number]
    head, text = {"id": f"id_{number}", "model": "desk-1"}, f"R\u00e9ponse {number}"
    usage = {"input_tokens": 9, "output_tokens": 2}
    if api == "chat":
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "delta" if stream else "message": {"role": "assistant", "content": text},
        }
        body = head | {"object": "chat.completion", "created": 1, "choices": [choice]}
        body["usage"] = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
        events = [body | {"object": "chat.completion.chunk"}]
    elif api == "responses":
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        body = head | {"object": "response", "output": [item], "usage": usage}
        events = [{"type": f"response.{stage}", "response": body} for stage in ("created", "completed")]
    else:
        body = head | {"role": "assistant", "content": [{"type": "text", "text": text}], "usage": usage}
        delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        events = [{"type": "message_start", "message": body | {"content": []}}, delta, {"type": "message_stop"}]
    if not stream:
        return 200, "application/json", [json.dumps(body, indent=1).encode()]
    return 200, "text/event-stream", [b"data: %s\r\n\r\n" % json.dumps(event).encode() for event in events]


def exported_policy(jcp):
    """A student that routes the triage of such conversations."""
    from jc_pipeline.choices.review.reviewed import approved_ids
    from jc_pipeline_tests.live.main_model import ticket
    from jc_pipeline_tests.live.studies import approve_and_export, new_study
    from jc_pipeline_tests.rows import write_lines

    study = new_study(jcp)
    calls = ({"task_id": n, "request": json.loads(request_of("chat", n)), "output": ticket(n)[1]} for n in range(400))
    write_lines(study.exports / "calls.jsonl", list(calls))
    assert approve_and_export(study).rules, approved_ids(study)
    return study.root / "policy"


def upstream():
    return serving(__name__)


def _respond(head, body):
    api = next((api for api, path in PATHS.items() if path.encode() in head[:60]), "chat")
    number, stream = _NUMBER.search(head), body.endswith(b'"stream": true}')
    status, media_type, pieces = reply_to(api, int(number[1]) if number else 0, stream)
    start = f"HTTP/1.1 {status} -\r\nContent-Type: {media_type}\r\n".encode()
    if not stream:
        return [start + b"Content-Length: %d\r\n\r\n%s" % (len(pieces[0]), pieces[0])]
    chunks = (b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (*pieces, b""))
    return [start + b"Transfer-Encoding: chunked\r\n\r\n", *chunks]


if __name__ == "__main__":
    serve(_respond)
