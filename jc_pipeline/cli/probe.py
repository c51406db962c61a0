"""jcp probe"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from jc_pipeline.cli.options import JsonOption, print_json

if TYPE_CHECKING:
    from jc_pipeline.models.probe import Probe

_APIS = {
    "chat": "chat (OpenAI-compatible)",
    "responses": "responses (OpenAI)",
    "messages": "messages (Anthropic)",
    "systemone": "systemone (System One)",
    "decisions": "decisions (OpenAI)",
}


def command(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server's root or base URL.")],
    model: Annotated[str | None, typer.Option(metavar="M", help="The model; not needed if it serves only one.")] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Its name in the study; the key is read from JCP_KEY_NAME."),
    ] = None,
    key_env: Annotated[
        str | None,
        typer.Option(
            metavar="VARIABLE", help="The variable with the key. With no --name, the default is JCP_KEY_MODEL."
        ),
    ] = None,
    api: Annotated[
        Literal["chat", "responses", "messages", "systemone", "decisions"] | None,
        typer.Option(help="Try only this API."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check an endpoint with a few fixed questions, and print the lines that add it to study.yaml."""
    from jc_pipeline.core.progress import printable
    from jc_pipeline.models.naming import UNNAMED, as_yaml, short_name
    from jc_pipeline.models.probe import discover, probe

    settings = discover(name or UNNAMED, url, model, api=api, key_env=key_env)
    found = probe(name or UNNAMED, settings)
    if as_json:
        print_json(found)
        return
    lines = [f"{label:<12}{text}" for label, text in _findings(found)]
    entry = as_yaml(name or short_name(settings.model or UNNAMED), found.settings)
    print(printable("\n".join([*lines, "", "Add to study.yaml:", "", entry])))


def _findings(found: "Probe") -> list[tuple[str, str]]:
    from jc_pipeline.models.adapters.chat_answers import MIN_LABEL_MASS

    rows = [("API", _APIS[found.api]), ("Version", found.version or "not reported")]
    if not found.logprobs:
        rows.append(("Logprobs", "no: its answers have no confidence, so a verdict is all or nothing"))
    elif found.label_mass is None:
        rows.append(("Logprobs", "not needed: it gives its own probabilities"))
    else:
        doubt = (
            "" if found.label_mass >= MIN_LABEL_MASS else ": it mostly ignores the menu, and may need its own prompt"
        )
        rows += [("Logprobs", f"yes, the top {found.top_logprobs}"), ("Label mass", f"{found.label_mass:.2f}{doubt}")]
    if found.wordy:
        rows.append(("Replies", "it thinks or talks before it answers, which takes more tokens"))
    rows.append(("Answers", f"{found.readable} of {found.asked} easy questions readable, {found.right} right"))
    rows.append(("Latency", "unknown" if found.latency_ms is None else f"{found.latency_ms:,.1f} ms at the median"))
    if found.price_in is None or found.price_out is None:
        return [*rows, ("Price", "unknown: add price_in and price_out, in USD per million tokens")]
    return [*rows, ("Price", f"${found.price_in:g} in and ${found.price_out:g} out, per million tokens")]
