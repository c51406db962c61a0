"""A model's second opinion on unclear fields and guesses. Naming the judge is the consent to ask it."""

from msgspec.structs import replace

from jc_pipeline.choices.detect.detection import DetectionSummary, settle
from jc_pipeline.choices.detect.evidence import as_ruled, is_guess
from jc_pipeline.choices.detect.misreads import is_misread
from jc_pipeline.choices.inventory import Found, Ruling, load_inventory
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Question, Request
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study

_CLOSED = "closed set"
_QUESTION = Question(
    "choice",
    "A program calls a language model with these instructions, and reads one field of each reply. "
    "Given the values seen in that field, is it a pick from a small fixed set, or does the model write it freely?",
    (_CLOSED, "free text"),
    {
        _CLOSED: "A label, route, verdict or level. New inputs would get the same few values.",
        "free text": "A name, id, number, query or answer. New inputs would get new values.",
    },
)
_WORDING_SHOWN = 3000


def judge_unclear(study: Study, name: str, settings: ModelSettings) -> DetectionSummary:
    """What the judge calls a closed set goes into choices.yaml, unapproved. Each field is ruled on once."""
    if settings.api == "student":
        raise InputError(
            f"{name} is a student, which knows only the choices that it was fitted on. Name another judge."
        )
    with study.locked():
        before = load_inventory(study)
        unclear = {key: found for key, found in before.unclear().items() if not is_misread(found)}
        unclear |= {key: found for key, found in before.proposed().items() if is_guess(found)}
        rulings, errors = {}, []
        if unclear:
            requests = [_request(found) for found in unclear.values()]
            with Evaluator.of(study, name, settings) as judge:
                note(f"Asking {name} about unclear fields: {judge.estimate(requests)}")
                for key, response in zip(unclear, judge.evaluate_all(requests), strict=True):
                    answer = response.answers["kind"]
                    if answer.answer is None:
                        errors.append(answer.error)
                    else:
                        rulings[key] = Ruling(name, answer.answer == _CLOSED)
        if errors and not rulings:
            raise JcpError(f"{name} gave no usable answer ({errors[0]}). What the rules found is kept.")
        now = replace(before, rulings=before.rulings | rulings)
        summary = settle(study, before, replace(now, found=[as_ruled(found, now) for found in now.found]))
    closed = sum(ruling.closed for ruling in rulings.values())
    failed = f" It failed on {len(errors)}; the same command asks again." if errors else ""
    outcome = f"{name} judged {closed} of {len(rulings)} unclear fields to be choices.{failed}"
    summary.notes.append(outcome if unclear else f"Nothing is unclear, so {name} was not asked.")
    return summary


def _request(found: Found) -> Request:
    choice = found.choice
    state = {
        "site": choice.site,
        "instructions": choice.template.wording[:_WORDING_SHOWN],
        "field": choice.field,
        "counts_of_the_commonest": found.evidence.answers,
        "values_seen": choice.question.options[:40],
    }
    return Request(state, {"kind": _QUESTION})
