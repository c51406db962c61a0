"""What is done to a part of the spans table before it is stored: secrets are taken out, and a logger's cuts noted."""

import polars as pl

from jc_pipeline.core.dialects.values import decode, encode
from jc_pipeline.traces.secrets import REMOVED, SIGNS, text_without_secrets, without_secrets

_CUT_BY_A_LOGGER = (
    b"(litellm_truncated ",
    b"<truncated due to size exceeding limit>",  # Langfuse
    b"[This value has been dropped because this span",  # Datadog
)
_SIGNS = "|".join((SIGNS, *(pl.escape_regex(mark.decode()) for mark in _CUT_BY_A_LOGGER)))
_COPIED = ("prompt_head", "prompt_tail", "reply_text")  # from a payload
_LOGGED = ("error", "name", "declared_site", "truth", "score_label")
_SHORTEST_PIECE = 4


def screened(frame: pl.DataFrame, payloads: list[bytes]) -> pl.DataFrame:
    """Changes `payloads` in place. `input_at` and `at` tell which rows share one."""
    secrets: dict[int, set[str]] = {}
    cut = []
    for row in pl.Series(payloads, dtype=pl.Binary).cast(pl.String).str.contains(_SIGNS).arg_true():
        logged = decode(payloads[row])
        if (cleared := without_secrets(logged, found := set[str]())) != logged:
            payloads[row], secrets[row] = encode(cleared), found
        if any(mark in payloads[row] for mark in _CUT_BY_A_LOGGER) and any(
            mark in encode(logged[:2]) for mark in _CUT_BY_A_LOGGER
        ):
            cut.append(row)
    if cut:
        faults = frame["prompt_fault"]
        frame = frame.with_columns(faults.clone().scatter([row for row in cut if faults[row] is not None], "cut_off"))
    if secrets:
        frame = _without_copies(frame, secrets)
    return frame.with_columns(cleared_column(frame[name]) for name in _LOGGED if frame[name].count())


def cleared_column(texts: pl.Series) -> pl.Series:
    rows = texts.str.contains(SIGNS).arg_true()
    cleared = [text_without_secrets(text, set()) for text in texts.gather(rows)]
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
    text = text_without_secrets(text, set())
    for secret in secrets if column != "reply_text" else ():
        if len(secret) >= 2 * _SHORTEST_PIECE:
            text = text.replace(secret, REMOVED)
        for size in range(min(len(secret), len(text)), _SHORTEST_PIECE - 1, -1):
            if column == "prompt_head" and text.endswith(secret[:size]):
                text = text[:-size] + REMOVED
            elif column == "prompt_tail" and text.startswith(secret[-size:]):
                text = REMOVED + text[size:]
    return text
