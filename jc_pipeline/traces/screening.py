"""What is done to a part of the spans table before it is stored: secrets go, and cuts and routing are noted."""

import re

import msgspec
import polars as pl

from jc_pipeline.core.routing_marks import ROUTED, ROUTED_REPLY
from jc_pipeline.core.secrets import HINTS, REMOVED, SIGNS, json_without_secrets, text_without_secrets

# What LiteLLM, Langfuse and Datadog put in place of content that they leave out.
_CUTS = r"litellm_truncated |<truncated due to size exceeding limit>|This value has been dropped because this span"
_HINTS = f"{HINTS}|m_truncated|<truncated|dropped because|{ROUTED}"
_COPIED = ("prompt_head", "prompt_tail", "reply_text")  # from a payload
_LOGGED = ("error", "name", "declared_site", "truth", "score_label")
_SHORTEST_PIECE = 4
_parts_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


def screened(frame: pl.DataFrame, payloads: list[bytes]) -> pl.DataFrame:
    """Changes `payloads` in place. `input_at` and `at` tell which rows share one."""
    texts = _as_texts(payloads)
    rows = texts.str.contains(_HINTS).arg_true()
    cut = [row for row in _matching(texts, rows, _CUTS) if _was_cut(payloads[row])]
    routed = [row for row in _matching(texts, rows, ROUTED) if _was_routed(payloads[row])]
    secrets = _take_secrets(payloads, _matching(texts, rows, SIGNS))
    if cut:
        faults = frame["prompt_fault"]
        frame = frame.with_columns(faults.clone().scatter([row for row in cut if faults[row] is not None], "cut_off"))
    if routed:
        frame = frame.with_columns(frame["model"].clone().scatter(routed, ROUTED))
    if secrets:
        frame = _without_copies(frame, secrets)
    return frame.with_columns(cleared_column(frame[name]) for name in _LOGGED if frame[name].count())


def _was_cut(payload: bytes) -> bool:
    return any(re.search(_CUTS.encode(), part) for part in _parts_of(payload)[:2])


def _was_routed(payload: bytes) -> bool:
    """A prompt may quote an earlier reply of ours, so it counts only where no reply was logged."""
    returned = _parts_of(payload)[2]
    return ROUTED_REPLY.search(payload if bytes(returned) == b"null" else returned) is not None


def _take_secrets(payloads: list[bytes], rows: pl.Series) -> dict[int, set[str]]:
    secrets: dict[int, set[str]] = {}
    for row in rows:
        payloads[row] = json_without_secrets(payloads[row], found := set[str]())
        if found:
            secrets[row] = found
    return secrets


def _as_texts(payloads: list[bytes]) -> pl.Series:
    return pl.Series(payloads, dtype=pl.Binary).cast(pl.String)


def _matching(texts: pl.Series, rows: pl.Series, pattern: str) -> pl.Series:
    return rows.filter(texts.gather(rows).str.contains(pattern)) if len(rows) else rows


def cleared_column(texts: pl.Series) -> pl.Series:
    rows = _matching(texts, texts.str.contains(HINTS).arg_true(), SIGNS)
    cleared = [text_without_secrets(text) for text in texts.gather(rows)]
    return texts.clone().scatter(rows, cleared) if cleared else texts


def _without_copies(frame: pl.DataFrame, secrets: dict[int, set[str]]) -> pl.DataFrame:
    holders = frame["input_at"] - frame["at"][0]
    rows = (holders.is_in(list(secrets)) | (frame["at"] - frame["at"][0]).is_in(list(secrets))).arg_true().to_list()
    for name in _COPIED:
        texts = frame[name].gather(rows).to_list()
        known = (
            secrets.get(row, set()) | secrets.get(holder, set())
            for row, holder in zip(rows, holders.gather(rows), strict=True)
        )
        cleared = [text and _without_pieces(text, some, name) for text, some in zip(texts, known, strict=True)]
        if cleared != texts:
            frame = frame.with_columns(frame[name].clone().scatter(rows, pl.Series(cleared, dtype=pl.String)))
    return frame


def _without_pieces(text: str, secrets: set[str], column: str) -> str:
    """The head or tail of a prompt may be cut in the middle of a secret, or just after the name that gives it away."""
    for secret in (secret for secret in secrets if len(secret) >= _SHORTEST_PIECE):
        if len(secret) >= 2 * _SHORTEST_PIECE or f'"{secret}"' in text:
            text = text.replace(secret, REMOVED)
        sizes = range(min(len(secret), len(text)), _SHORTEST_PIECE - 1, -1)
        if column == "prompt_head" and secret[:_SHORTEST_PIECE] in text:
            text = next((text[:-size] + REMOVED for size in sizes if text.endswith(secret[:size])), text)
        elif column == "prompt_tail" and secret[-_SHORTEST_PIECE:] in text:
            text = next((REMOVED + text[size:] for size in sizes if text.startswith(secret[-size:])), text)
    return text
