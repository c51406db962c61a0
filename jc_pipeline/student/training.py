"""Fitting a student. Features and regularisation are chosen by leaving out one task at a time."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.core.questions import Question, State
from jc_pipeline.student.design import NO_LABEL, Design, Row
from jc_pipeline.student.encoder import Encoder
from jc_pipeline.student.model import FORMAT, Arrays, Card, Recipe, Student
from jc_pipeline.student.ridge import fit_blend, fit_correction, gram, solve
from jc_pipeline.student.signals import Contest, closeness, stacked
from jc_pipeline.student.terms import Floats, terms_of
from jc_pipeline.student.view import view_of

_MIN_TASKS = 4
_TRIAL_EXAMPLES = 1500
_MAX_OPTIONS = 256
_SETTLED_LOSS = 0.01  # below this, neither an encoder nor more examples can add anything
_LEXICAL_RECIPES = (Recipe(0.3), Recipe(0.05), Recipe(1.5))
_ENCODER_RECIPES = (Recipe(0.1, 0.3, 1.5), Recipe(0.3, 1.0, 1.5), Recipe(1.0, 3.0, 1.5))
_ENCODER_GAIN = 0.95  # it costs ten times as much to run, so it must cut the loss
_UNFAMILIAR_SHARE = 0.005
_FAMILIARITY_SLACK = 0.9
_RENUMBERED = 100  # examples
_LONG_NUMBER = re.compile(r"[0-9]{3,}")
_UNSEEN_DIGITS = {ord("0") + digit: 0x1D7CE + digit for digit in range(10)}


class Unfittable(Exception):
    """The examples cannot teach a classifier. The message says why."""


@dataclass(frozen=True, slots=True)
class Example:
    task: str
    state: State
    reference: str
    options: Sequence[str] | None = None  # those on offer, where they differ from the question's


@dataclass(frozen=True)
class Training:
    """A student, and for each of the first examples, which it used, its answer had that task been left out."""

    student: Student
    confidence: NDArray[np.float64]  # NaN where it would be held back
    disagreed: NDArray[np.bool_]
    probabilities: NDArray[np.float64]  # a column for each of the student's options

    def loss(self, examples: int) -> float:
        """On the first so many. A sure mistake counts double, since no threshold holds it back."""
        return float(np.mean(self.disagreed[:examples] * (1 + np.nan_to_num(self.confidence[:examples]))))


@dataclass(frozen=True)
class _Fit:
    recipe: Recipe
    weights: Floats
    signals: Floats
    blend: Floats
    loss: float


def train(
    question: Question, examples: Sequence[Example], get_encoder: Callable[[], Encoder | None], lacking: str
) -> Training:
    """`examples` come task by task, the tasks in random order. `lacking` names why there may be no encoder."""
    options = _options_of(question, examples)
    encoder = get_encoder()
    columns = {option: column for column, option in enumerate(options)}
    names = [_row(Example("", _wording(question, option), option), columns) for option in options]
    rows = [_row(example, columns) for example in examples[:_TRIAL_EXAMPLES]]
    embed = cache(encoder.embed) if encoder else None

    design = Design(names, rows, embed)
    fit = _best_fit(design, with_encoder=encoder is not None)
    # A settled trial stands in for the whole only if it met every answer.
    complete = {example.reference for example in examples[len(rows) :]} <= {e.reference for e in examples[: len(rows)]}
    if len(examples) > len(rows) and not (fit.loss <= _SETTLED_LOSS and complete):
        rows += [_row(example, columns) for example in examples[len(rows) :]]
        design = Design(names, rows, embed)
        fit = _fit(design, gram(design.terms), fit.recipe)
    features = "tfidf+encoder" if fit.recipe.sharpness else "tfidf" if encoder else f"tfidf-{lacking}"
    return _finish(design, fit, options, encoder if fit.recipe.sharpness else None, features, examples)


def _options_of(question: Question, examples: Sequence[Example]) -> tuple[str, ...]:
    if (tasks := len({example.task for example in examples})) < _MIN_TASKS:
        raise Unfittable(f"it needs {_MIN_TASKS} different tasks to learn from and has {tasks}")
    picked = Counter(each.reference for each in examples if each.reference in (each.options or question.options))
    if len(picked) < 2:
        said = f"only the answer {next(iter(picked))!r}" if picked else "no answer that is among the options"
        raise Unfittable(f"the tasks that it learns from have {said}")
    ranked = dict.fromkeys([*(option for option, _ in picked.most_common()), *question.options])
    return tuple(sorted(list(ranked)[:_MAX_OPTIONS]))


def _wording(question: Question, option: str) -> str:
    description = question.descriptions.get(option)
    return option.replace("_", " ") + (f": {description}" if description else "")


def _row(example: Example, columns: dict[str, int]) -> Row:
    view = view_of(example.state)
    offered = [columns[option] for option in example.options or () if option in columns] or None
    on_menu = example.reference in (example.options or columns)
    label = columns.get(example.reference, NO_LABEL) if on_menu else NO_LABEL
    return Row(terms_of(view), view.gist, label, offered, example.task or None)


def _best_fit(design: Design, with_encoder: bool) -> _Fit:
    products = gram(design.terms)

    def best_of(recipes: Sequence[Recipe]) -> _Fit:
        return min((_fit(design, products.copy(), recipe) for recipe in recipes), key=lambda fit: fit.loss)

    lexical = best_of(_LEXICAL_RECIPES)
    if not with_encoder or lexical.loss <= _SETTLED_LOSS:
        return lexical
    encoded = best_of(_ENCODER_RECIPES)
    return encoded if encoded.loss < _ENCODER_GAIN * lexical.loss else lexical


def _fit(design: Design, kernel: Floats, recipe: Recipe) -> _Fit:
    """`kernel` comes as the rows' TF-IDF products, and is overwritten."""
    kernel *= recipe.lexical
    if recipe.sharpness:
        for start in range(0, len(kernel), 512):
            block = slice(start, start + 512)
            kernel[block] += closeness(design.embeddings[block] @ design.embeddings.T, recipe.sharpness)
    weights, scores = solve(kernel, recipe.ridge, design.targets, design.tasks)
    signals = stacked(scores[design.cases], design.likeness if recipe.sharpness else [])
    labels, offered = design.labels[design.cases], design.offered[design.cases]
    on_menu = labels != NO_LABEL
    return _Fit(recipe, weights, signals, *fit_blend(signals[on_menu], labels[on_menu], offered[on_menu]))


def _finish(
    design: Design,
    fit: _Fit,
    options: tuple[str, ...],
    encoder: Encoder | None,
    features: str,
    examples: Sequence[Example],
) -> Training:
    contest = Contest.of(fit.signals, fit.blend, design.offered[design.cases])
    right = contest.best == design.labels[design.cases]
    arrays: Arrays = {
        "buckets": design.lexicon.buckets,
        "rarity": design.lexicon.rarity,
        "term_weights": design.terms.T @ (fit.recipe.lexical * fit.weights),
        "blend": fit.blend,
        "correction": fit_correction(contest, right),
    }
    known = design.known[design.cases]
    nearest = np.ones_like(known)
    if encoder:
        arrays |= {"embeddings": design.embeddings, "bounds": design.bounds, "exemplar_weights": fit.weights}
        arrays["centre"] = design.centre
        nearest = design.likeness[0].max(axis=1)
    least_known, least_cosine = (
        _FAMILIARITY_SLACK * float(np.quantile(x, _UNFAMILIAR_SHARE)) for x in (known, nearest)
    )
    least_known *= _known_with_new_numbers(design, examples)
    card = Card(FORMAT, features, options, fit.recipe, encoder.name if encoder else None, least_known, least_cosine)

    probabilities = contest.probabilities(arrays["correction"])
    familiar = (known >= least_known) & (nearest >= least_cosine)
    confidence = np.where(familiar, probabilities.max(axis=1), np.nan)
    return Training(Student(card, arrays, encoder), confidence, ~right, probabilities)


def _known_with_new_numbers(design: Design, examples: Sequence[Example]) -> float:
    """How much of an input stays known once its numbers are new, as tomorrow's ticket numbers and clocks will be."""

    def renumbered(text: str) -> str:
        return _LONG_NUMBER.sub(lambda number: number[0].translate(_UNSEEN_DIGITS), text)

    shares = []
    for example, known in zip(examples[:_RENUMBERED], design.known[design.cases], strict=False):
        view = view_of(example.state)
        later = replace(view, main=renumbered(view.main), sides={k: renumbered(v) for k, v in view.sides.items()})
        shares.append(design.known_of(terms_of(later)) / known if known and later != view else 1.0)
    return min(1.0, float(np.quantile(shares, 0.25)))
