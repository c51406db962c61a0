"""A model's answer as a row of the answers table."""

from typing import Any

import msgspec

from jc_pipeline.core.questions import Answer, Usage


def answer_columns(answer: Answer, usage: Usage, share: int = 1) -> dict[str, Any]:
    """An answer as columns of ANSWERS. `share` cases were asked in the call, and split what it used."""
    return {
        "answer": answer.answer,
        "confidence": answer.confidence,
        "probabilities": msgspec.json.encode(answer.probabilities).decode() if answer.probabilities else None,
        "held_back": answer.held_back,
        "error": answer.error,
        "latency_ms": usage.latency_ms,
        "input_tokens": None if usage.input_tokens is None else round(usage.input_tokens / share),
        "output_tokens": None if usage.output_tokens is None else round(usage.output_tokens / share),
        "cost_usd": None if usage.cost_usd is None else usage.cost_usd / share,
    }
