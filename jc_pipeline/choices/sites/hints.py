"""What a trace itself says about where each model call was made: a site key, a graph node, an agent or a parent."""

import re
from collections.abc import Callable
from unicodedata import normalize

import polars as pl

from jc_pipeline.choices.detect.look_ups import name_words

_MAX_ANCESTORS = 12
_MAX_HINTS = 300  # beyond this, names hold ids or users' text

# A name made only of these words says what kind of step it is, and not where in the agent.
_GENERIC_WORDS = frozenset(
    """
    a acompletion agenerate ai ainvoke anthropic api assistant async azure base bedrock beta binding call chain chat
    client cohere complete completion completions content converse core create cycle deep deepseek default do event
    execute executor fallbacks fireworks gen genai generate generation generative generic get google graph groq http
    inference invocation invoke lambda lang langchain langgraph litellm llm llms lm loop main message messages
    mistral model models node object observation ollama open openai output parallel parse post predict request
    response responses retry root run runnable seek send sequence span step stream streaming structured task text
    together trace turn unknown unnamed v vertex vertexai with workflow
    """.split()  # noqa: SIM905
)
_MODEL_NAME = re.compile(
    r"\S*\b(?:gpt|claude|gemini|llama|mistral|mixtral|qwen|deepseek|gemma|phi|grok|command|nova|o[134])(?:[-\d:.]\S*|$)",
    re.IGNORECASE,
)
_RUN_ID = re.compile(r"[\s#:_/-]*(?:\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b(?=[a-f]*\d)[0-9a-f]{12,}\b|\d{3,}|(?<=[\s#])\d+$)")
_OPERATION = re.compile(r"^(?:invoke_agent|agent_run|execute_tool|create_agent|chat)\s+\[?(.+?)\]?$")


def telling_name(name: str) -> str | None:
    """The name without run numbers and ids, or None if it could be any call's."""
    name = _RUN_ID.sub("", _OPERATION.sub(r"\1", name)).strip().removesuffix(".task").removesuffix(".workflow")
    words = name_words(_MODEL_NAME.sub("", name))
    return name[:80] if any(word.rstrip("0123456789") not in _GENERIC_WORDS | {""} for word in words) else None


def with_hints(calls: pl.DataFrame, steps: pl.LazyFrame) -> pl.DataFrame:
    """Sums up the names as `hint`, and `declared`: whether it names the site itself rather than what is around it."""
    declared = _mapped(calls["declared_site"], keep=_declared_name)
    calls = calls.with_columns(hint=declared, declared=declared.is_not_null())
    if declared.has_nulls():
        own = _mapped(calls["name"], keep=telling_name)
        own = own.zip_with((calls["name"] != calls["model"]).fill_null(True), own.clear(len(own)))
        calls = calls.with_columns(hint=pl.coalesce("hint", own, _mapped(calls["agent"], keep=telling_name)))
    if calls["hint"].has_nulls() and calls["parent_id"].is_not_null().any():
        calls = _from_ancestors(calls, steps)
    counts = calls["hint"].value_counts()
    if len(counts) > _MAX_HINTS:
        common = counts.filter(pl.col("count") > len(calls) / _MAX_HINTS / 10).top_k(_MAX_HINTS, by=["count", "hint"])
        kept = pl.col("hint").is_in(common["hint"].implode())
        calls = calls.with_columns(hint=pl.when(kept).then("hint"), declared=kept.fill_null(False) & pl.col("declared"))
    return calls.drop("declared_site", "agent", "parent_id").cast({"hint": pl.Categorical})


def _declared_name(name: str) -> str | None:
    """A graph node may well be called `model` or `step_2`. A client's class name is never a site."""
    is_client = telling_name(name) is None and re.search(r"[A-Z].*[A-Z]|\w[. ]\w", name)
    return None if is_client else name


def _mapped(names: pl.Series, keep: Callable[[str], str | None]) -> pl.Series:
    """Spellings of one name, such as Router and router, become the commonest of them."""
    names = names.cast(pl.String)
    distinct = _commonest_first(names)
    if len(distinct) > 20 * _MAX_HINTS:
        names = names.str.replace_all(r"[0-9a-f-]{12,}|\d+", "")
        distinct = _commonest_first(names).head(20 * _MAX_HINTS)
    spellings: dict[str, str] = {}
    usual = (spellings.setdefault(normalize("NFKC", name).casefold().strip(" ."), name) for name in distinct)
    kept = pl.Series([keep(name) for name in usual], dtype=pl.String)
    return names.replace_strict(distinct, kept, default=None, return_dtype=pl.String)


def _commonest_first(names: pl.Series) -> pl.Series:
    return names.drop_nulls().alias("name").value_counts().sort("count", "name", descending=True)["name"]


def _from_ancestors(calls: pl.DataFrame, steps: pl.LazyFrame) -> pl.DataFrame:
    spans = steps.filter(pl.col("kind") != "llm").select("step_id", "parent_id", "name").collect()
    spans = spans.select(above="step_id", next_above="parent_id", found=_mapped(spans["name"], keep=telling_name))
    climbing = calls.with_row_index().filter(pl.col("hint").is_null()).select("index", above="parent_id").drop_nulls()
    hints = calls["hint"].clone()
    for _ in range(_MAX_ANCESTORS):
        reached = climbing.join(spans, on="above")
        named = reached.drop_nulls("found")
        hints.scatter(named["index"], named["found"])
        climbing = reached.filter(pl.col("found").is_null()).select("index", above="next_above").drop_nulls()
        if climbing.is_empty():
            break
    return calls.with_columns(hint=hints)
