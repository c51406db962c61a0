"""Several entries in one request, which then pay for the guidance and exemplars once."""

from collections.abc import Iterable, Iterator

import msgspec

from jc_pipeline.core.questions import Request, Response, Usage

AUTO_SIZE = 64
MOST_QUESTIONS = 200  # the lowest limit among hosted services
_WORTHWHILE_SHARE = 0.9
_BYTES_PER_TOKEN = 2  # cautious: JSON with ids and numbers runs at about 3


def tokens_of(value: object) -> int:
    return len(msgspec.json.encode(value)) // _BYTES_PER_TOKEN


def saves_tokens(alone: Request, packable: Request) -> bool:
    """Packing repeats the entry in each of its questions, so it pays only where the guidance is long."""
    packed = tokens_of(packable.questions) + tokens_of(packable.state) / AUTO_SIZE
    return packed < _WORTHWHILE_SHARE * tokens_of(alone)


def batches(requests: Iterable[Request], size: int, tokens: int) -> Iterator[list[Request]]:
    """Runs of requests that share a state and fit the limits. One that does not fit goes alone, and whole."""
    batch: list[Request] = []
    used = asked = 0
    for request in requests:
        needs = tokens_of(request.questions)
        if batch and (len(batch) == size or used + needs > tokens or asked + len(request.questions) > MOST_QUESTIONS):
            yield batch
            batch = []
        if not batch:
            used, asked = tokens_of(request.state), 0
        batch.append(request)
        used, asked = used + needs, asked + len(request.questions)
    if batch:
        yield batch


def packed(batch: list[Request]) -> Request:
    questions = {
        f"entry_{place}_{name}": question
        for place, request in enumerate(batch)
        for name, question in request.questions.items()
    }
    return Request(batch[0].state, questions)


def unpacked(batch: list[Request], response: Response) -> Iterator[Response]:
    """Each entry's answers, with an equal share of the call's tokens and cost."""
    whole, count = response.usage, len(batch)
    for place, request in enumerate(batch):
        tokens = (whole.input_tokens, whole.output_tokens, whole.cached_tokens)
        given, written, cached = (None if total is None else (total + place) // count for total in tokens)
        usage = Usage(given, written, cached, whole.cost_usd and whole.cost_usd / count, whole.latency_ms)
        answers = {name: response.answers[f"entry_{place}_{name}"] for name in request.questions}
        yield msgspec.structs.replace(response, answers=answers, usage=usage)
