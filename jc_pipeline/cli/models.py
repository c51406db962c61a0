"""jcp models"""

from typing import Annotated, Literal

import typer

from jc_pipeline.cli.options import JsonOption, print_json, print_table

command = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Download, serve, list and stop local models.")

RevisionOption = Annotated[str | None, typer.Option(metavar="REF", help="A branch, tag or commit on Hugging Face.")]
FileOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Take the GGUF file with this in its name.")]
EngineOption = Annotated[
    Literal["vllm", "llama.cpp"] | None,
    typer.Option(help="The default is vLLM where there is an NVIDIA GPU, and llama.cpp elsewhere."),
]


@command.command()
def pull(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A name from `jcp models list`, or from Hugging Face.")],
    revision: RevisionOption = None,
    file: FileOption = None,
    engine: EngineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Download a model from Hugging Face, in the format that suits this machine."""
    from jc_pipeline.core.progress import printable
    from jc_pipeline.models.naming import as_yaml
    from jc_pipeline.models.serving import engines, weights
    from jc_pipeline.models.serving.catalogue import entry_for

    servable = tuple(engines.FORMAT_OF[choice] for choice in ([engine] if engine else engines.preferred_engines()))
    formats = (*servable, "onnx") if entry_for(model).needs_server else ("onnx",)
    _advise(model)
    pulled = weights.pull(model, servable if engine else formats, revision, file)
    if as_json:
        print_json(pulled)
        return
    if pulled.format == "onnx":
        settings = {"api": "local", "model": pulled.source} | ({"revision": revision} if revision else {})
        step = f"It needs no server. Add to study.yaml:\n\n{as_yaml(pulled.name, settings)}"
    else:
        step = f"Next: jcp models serve {pulled.name}" + (f" --engine {engine}" if engine else "")
    print(printable(f"{pulled.name}: {pulled.bytes / 1e6:,.0f} MB in {pulled.path}\n{step}"))


@command.command()
def serve(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="As for pull, or a GGUF file or a folder of weights.")],
    extra: Annotated[
        list[str] | None, typer.Argument(metavar="-- ARGUMENT", help="Passed on to vLLM or llama.cpp.")
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The name to serve it under.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="The default is the first free from 8100.")
    ] = None,
    context: Annotated[int | None, typer.Option(min=128, metavar="TOKENS", help="The longest prompt.")] = None,
    wait: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="How long it may take to load.")] = 900,
    revision: RevisionOption = None,
    file: FileOption = None,
    engine: EngineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve a model on 127.0.0.1, in the background. It is pulled if need be, and ready when this returns."""
    import msgspec

    from jc_pipeline.core.progress import printable
    from jc_pipeline.models.naming import as_yaml, short_name
    from jc_pipeline.models.serving import servers

    _advise(model)
    found = servers.weights_to_serve(model, engine, revision, file)
    server = servers.serve(found, short_name(name or found.name), port, context, extra or [], wait)
    if as_json:
        print_json(msgspec.structs.asdict(server) | {"url": server.url})
        return
    lines = as_yaml(server.name, server.settings)
    print(printable(f"{server.name} is ready at {server.url}. Add to study.yaml:\n\n{lines}"))


@command.command("list")
def list_(as_json: JsonOption = False) -> None:
    """Show what is being served, what was pulled, and a short catalogue."""
    from jc_pipeline.core.progress import note
    from jc_pipeline.models.serving import servers, weights
    from jc_pipeline.models.serving.catalogue import CATALOGUE, entry_for

    found = [
        *((s.name, "serving" if s.ready() else "loading", s.url, s.source, s.engine) for s in servers.running()),
        *((w.name, "pulled", None, w.source, f"{w.format}, {w.bytes / 1e6:,.0f} MB") for w in weights.pulled()),
        *((name, "not pulled", None, entry.repository, entry.about) for name, entry in CATALOGUE.items()),
    ]
    rows = [row for number, row in enumerate(found) if row[0] not in [earlier[0] for earlier in found[:number]]]
    headings = ("name", "state", "url", "source", "about")
    if as_json:
        print_json([dict(zip(headings, row, strict=True)) | {"advice": entry_for(row[3]).advice} for row in rows])
        return
    print_table(("Name", "State", "URL", "Source", "About"), ([cell or "" for cell in row] for row in rows))
    for advice in {entry.advice for entry in CATALOGUE.values() if entry.advice}:
        note(f"\n{' and '.join(name for name, entry in CATALOGUE.items() if entry.advice == advice)}: {advice}")


@command.command()
def stop(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", help="Not needed if only one runs.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Stop every server that jcp started.")] = False,
) -> None:
    """Stop servers that `jcp models serve` started, and nothing else."""
    from jc_pipeline.core.errors import InputError
    from jc_pipeline.core.progress import printable
    from jc_pipeline.models.naming import short_name
    from jc_pipeline.models.serving import servers

    running = {server.name: server for server in servers.running()}
    wanted = [short_name(name) for name in names] if names else list(running)
    if not set(wanted) <= running.keys() or (len(wanted) > 1 and not names and not everything):
        raise InputError(f"Name a server that jcp started, or give --all. Running: {', '.join(running) or 'none'}.")
    for name in wanted:
        servers.stop(running[name])
        print(printable(f"Stopped {name}."))
    if not wanted:
        print("No server is running.")


def _advise(model: str) -> None:
    from jc_pipeline.core.progress import note
    from jc_pipeline.models.serving.catalogue import entry_for

    if advice := entry_for(model).advice:
        note(f"{model} does not work by its name alone. {advice}")
