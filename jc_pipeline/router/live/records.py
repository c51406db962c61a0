"""What is written down about a call that the main model answered."""

import uuid
from datetime import datetime, timezone

from jc_pipeline.core.dialects.messages import gist
from jc_pipeline.core.dialects.replies import read_reply, tier_in
from jc_pipeline.core.dialects.usage import read_usage, usage_of
from jc_pipeline.core.dialects.values import Record, as_text, label, listed, mapping
from jc_pipeline.core.routing_marks import FAIR
from jc_pipeline.core.secrets import without_secrets
from jc_pipeline.models.cost.prices import estimated_tokens
from jc_pipeline.router.live.stored_responses import PREVIOUS, is_reference
from jc_pipeline.router.live.trial import Entry

# A list of what to keep, since gateways accept keys and headers in the body too.
_REQUEST_FIELDS = (
    *("model", "messages", "input", "system", "instructions", PREVIOUS),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
    *("response_format", "text", "output_config", "output_format", "reasoning", "reasoning_effort", "thinking"),
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("stop", "stop_sequences", "seed", "n", "user", "safety_identifier", "service_tier"),
)


def as_prompt(request: Record) -> Record:
    """What shapes the reply. Any history that the provider alone holds is marked as a chain's is."""
    kept = {field: request[field] for field in _REQUEST_FIELDS if field in request}
    if request.get("conversation") or request.get("prompt") or any(map(is_reference, listed(kept.get("input")))):
        kept.setdefault(PREVIOUS, "elsewhere")
    if isinstance(given := kept.get("input"), str):  # which may look like JSON, or like a transcript
        kept["input"] = [{"role": "user", "content": given}]
    given = listed(kept.get("input"))
    if kept.get("instructions") and given and gist(given[0])[0] == "system":  # a log's reader takes one for the other
        kept["input"] = [{"role": "system", "content": kept.pop("instructions")}, *given]
    return kept


def log_line(
    request: Record, reply: Record, at: float, ms: float | None, task_id: str | None, site: str | None, drawn: bool
) -> Record:
    """One line of a call log. `drawn` says that a router picked its task at random."""
    if not (request.get("messages") or request.get("input")):
        raise ValueError("not a model call")
    call_id = uuid.uuid4().hex
    task_id = task_id or call_id
    line = {
        "id": call_id,
        **({"task_id": task_id, "trace_id": FAIR + task_id} if drawn else {"trace_id": task_id}),
        "timestamp": datetime.fromtimestamp(at, timezone.utc).isoformat(),
        "latency_ms": ms,
        "request": without_secrets(as_prompt(request)),
        "response": without_secrets({key: value for key, value in reply.items() if key != "tools"}),
    }
    return line | {"site": site} if site else line


def with_usage(entry: Entry, reply: Record) -> Entry:
    """The entry comes with an estimate of its input, which stands if the reply states no tokens."""
    entry.reply_id, entry.model = label(reply.get("id")), label(reply.get("model")) or entry.model
    entry.service_tier = label(tier_in(reply))
    entry.cost_usd, usage = usage_of(reply).cost_usd, read_usage(mapping(reply.get("usage")))
    if usage[0] is None:
        said = read_reply(reply)
        texts = [said.content, *(as_text(call.arguments) for call in said.tool_calls)] if said else []
        entry.output_tokens, entry.estimated = estimated_tokens(sum(map(len, texts))), True
    else:
        entry.input_tokens, entry.output_tokens, entry.cached_tokens, entry.cache_write_tokens = usage
    return entry
