"""jcp ask"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json
from jc_pipeline.core.errors import InputError, JcpError

if TYPE_CHECKING:
    from jc_pipeline.core.questions import Question, Response

_IMAGE_TYPES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg"}
_MAX_INPUT_BYTES = 24 << 20
_ROWS_SHOWN = 12


def command(
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="With no options or levels, it is yes or no.")],
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="Text or JSON. The default is stdin.")] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            "-m",
            metavar="M",
            help="A name in the study or in `jcp models list`, a hosted model such as jev-1.13.0, [NAME=]URL[,MODEL], "
            "a Python file or local:MODEL. The default is the study's only candidate.",
        ),
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option("--option", "--options", "-o", metavar="NAME[=MEANING]", help="Repeat it, or give a,b,c."),
    ] = None,
    level: Annotated[
        list[str] | None,
        typer.Option("--level", "--levels", metavar="NAME[=MEANING]", help="The levels of a score, lowest first."),
    ] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Read the text or JSON from a file.")] = None,
    image: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A PNG or JPEG; repeatable.")] = None,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Ask a model one question about text, JSON or an image, and show its probabilities."""
    import msgspec

    from jc_pipeline.core.questions import Request
    from jc_pipeline.models.cost.wallet import Wallet
    from jc_pipeline.models.evaluator import Evaluator
    from jc_pipeline.models.naming import FORMS, model_named
    from jc_pipeline.study.folder import Study
    from jc_pipeline.study.model_names import models_in
    from jc_pipeline.study.schemas.answers import BASELINE

    asked = _question(question, option, level)
    images = tuple(map(_data_url, image or ()))
    request = Request(_state(text, file, needed=not images), {"answer": asked}, images)
    folder = Study(study)
    known = models_in(folder)
    usable = [name for name, settings in known.items() if not settings.fitted and name != BASELINE]
    if not model and len(usable) != 1:
        raise InputError(f"--model takes {FORMS}. The study has {', '.join(known) or 'none'}.")
    name, settings = model_named(model or usable[0], known)
    wallet = Wallet.of(folder) if known.get(name) is settings else None
    with Evaluator(name, settings, root=folder.root, wallet=wallet) as evaluator:
        response = evaluator.evaluate_one(request)
    answer = response.answers["answer"]
    if answer.error:
        raise JcpError(f"{name} gave no answer ({answer.error}). Check it with `jcp probe`, or reword the question.")
    if as_json:
        about = {"model": name, "model_version": response.version, "shortened": response.shortened}
        given = {"answer": answer.answer, "confidence": answer.confidence, "probabilities": answer.probabilities}
        print_json(given | {"held_back": answer.held_back} | about | msgspec.structs.asdict(response.usage))
    else:
        _show(response, asked)


def _question(instructions: str, options: list[str] | None, levels: list[str] | None) -> "Question":
    from jc_pipeline.core.questions import MAX_OPTIONS, NOUL_OPTIONS, Question

    if options and levels:
        raise InputError("Give --option for a choice or --level for a score, not both.")
    if not (given := options or levels):
        return Question("noul", instructions, NOUL_OPTIONS)
    pairs = [item.partition("=")[::2] for item in (given[0].split(",") if len(given) == 1 else given) if item.strip()]
    meanings = {name.strip(): meaning.strip() for name, meaning in pairs}
    if not 2 <= len(meanings) == len(pairs) <= MAX_OPTIONS or "" in meanings:
        raise InputError(f"Give 2 to {MAX_OPTIONS} different options or levels, such as --options billing,shipping.")
    descriptions = {name: meaning for name, meaning in meanings.items() if meaning}
    return Question("choice" if options else "score", instructions, tuple(meanings), descriptions)


def _state(text: str | None, file: Path | None, needed: bool) -> Any:
    from jc_pipeline.models.wire.validation import parsed

    if file and text is not None:
        raise InputError("Give the text or --file, not both.")
    if file or text == "-" or (text is None and needed and not sys.stdin.isatty()):
        try:
            text = _bytes_of(file).decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise InputError(
                f"{file or 'stdin'} is not UTF-8. Save it as UTF-8, or use --image for an image."
            ) from None
    if needed and not text:
        raise InputError("There is nothing to ask about. Give text after the question, --file, --image or stdin.")
    structured = parsed(text.encode(errors="replace")) if text else None
    return structured if isinstance(structured, dict | list) else text or ""


def _bytes_of(file: Path | None) -> bytes:
    try:
        with file.open("rb") if file else sys.stdin.buffer as source:
            content = source.read(_MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Correct the path.") from None
    if len(content) > _MAX_INPUT_BYTES:
        raise InputError(f"{file or 'stdin'} is larger than {_MAX_INPUT_BYTES >> 20} MiB. Ask about a part of it.")
    return content


def _data_url(file: Path) -> str:
    from base64 import b64encode

    content = _bytes_of(file)
    kind = next((kind for signature, kind in _IMAGE_TYPES.items() if content.startswith(signature)), None)
    if kind is None:
        raise InputError(f"{file} is not a PNG or JPEG image. Convert it to one.")
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def _show(response: "Response", question: "Question") -> None:
    from jc_pipeline.core.figures import usd
    from jc_pipeline.core.progress import note, printable

    answer, usage = response.answers["answer"], response.usage
    shares = list((answer.probabilities or {}).items())
    if question.type == "choice":
        shares = sorted(shares, key=lambda pair: -pair[1])[:_ROWS_SHOWN]
    width = max((len(option) for option, _ in shares), default=0)
    bars = [f"  {option:<{width}}  {share:6.1%}  {'#' * round(share * 30)}".rstrip() for option, share in shares]
    print(printable("\n".join([str(answer.answer), *bars])), flush=True)
    remarks = (
        (0 < len(shares) < len(question.options), f"{len(question.options) - len(shares)} more options: see --json."),
        (not shares, "The model gave no probabilities."),
        (answer.held_back, f"This answer would not be routed: {answer.held_back}."),
        (response.shortened, "The input was shortened to fit the model."),
    )
    for applies, remark in remarks:
        if applies:
            note(remark)
    cost = f", {usd(usage.cost_usd)}" if usage.cost_usd else ""
    note(f"{response.version}, {usage.latency_ms or 0:,.0f} ms{cost}")
