"""Fits a student, and says how it does on tasks that it has not learnt from."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.core.agreement import JSON, agrees, call_key, calls_in, value_key
from jc_pipeline.core.calls import ToolCall
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.student.replies.context import Hashes, context_of
from jc_pipeline.student.replies.drafting import Action, Draft, Drafter, Repertoire, schema_of
from jc_pipeline.student.replies.examples import Example
from jc_pipeline.student.replies.learning import design, fit_gate, fit_tools, fit_values
from jc_pipeline.student.replies.schemas import enum_at
from jc_pipeline.student.replies.scorers import Floats, Linear
from jc_pipeline.student.replies.slots import ELSEWHERE, LEFT_OUT, Option, features_of, options_for
from jc_pipeline.student.replies.student import Gate, ReplyStudent, best_of
from jc_pipeline.student.replies.survey import survey, views_of
from jc_pipeline.student.replies.turns import View, arguments_of

FOLDS, MOST_CALLS, MOST_CALLS_OF_A_TASK, MOST_CELLS = 5, 16_000, 1000, 20_000_000
LIKELY = 0.5  # a reply that would probably differ is never offered


class Pilot(NamedTuple):
    """An entry for each example that was learnt from, answered by models fitted without its task."""

    examples: NDArray[np.intp]  # their places among those given
    tasks: list[str]
    confidence: Floats  # NaN where there was no reply
    disagreed: NDArray[np.bool_]  # true where there was no reply
    tools: list[str | None]  # the first that the reply calls


class Fitted(NamedTuple):
    student: ReplyStudent
    pilot: Pilot


def fit(
    examples: Sequence[Example],
    look_ups: Collection[str],
    writes_allowed: Collection[str] = (),
    barred: Collection[str] = (),
) -> Fitted:
    """The examples of a task should be in the order of its calls. What is `barred` is learnt, but never drafted."""
    places, tasks = _sample(examples)
    if len(set(tasks)) < 2:
        raise InputError("a student needs the calls of at least two tasks to learn from. Import more")
    examples = [examples[at] for at in places]
    repertoire = survey(examples, look_ups, writes_allowed, barred)
    folds = np.array(tasks) % FOLDS
    *partial, whole = _fit_drafters(examples, tasks, repertoire)
    drafts = [
        partial[fold].drafts(view)[0]
        for fold, (_, view) in zip(folds, views_of(examples, repertoire.fixed_lines), strict=True)
    ]
    agreed = [
        [bool(agrees(draft.reply, example.replies(), look_ups)) for draft in own]
        for example, own in zip(examples, drafts, strict=True)
    ]
    pilot = Pilot(
        np.array(places, np.intp),
        [example.task_id for example in examples],
        np.full(len(places), np.nan),
        np.ones(len(places), bool),
        [None] * len(places),
    )
    for fold in range(FOLDS):
        gate = _gate(drafts, agreed, folds != fold)
        for at in np.flatnonzero(folds == fold):
            if drafts[at]:
                confidences = gate.confidences(drafts[at])
                best = best_of(drafts[at], confidences)
                pilot.confidence[at], pilot.disagreed[at] = confidences[best], not agreed[at][best]
                pilot.tools[at] = calls_in(drafts[at][best].reply)[0].name
    return Fitted(ReplyStudent(whole, _gate(drafts, agreed, folds >= 0)), pilot)


def with_floors(fitted: Fitted, budget: float) -> Fitted:
    """Each tool is answered only as far down in confidence as the pilot bears out, so none drags the others down.

    Nothing here has seen a test task, so it spends none of the allowed error.
    """
    student, pilot = fitted
    tools, confidence, floors = np.array(pilot.tools, object), pilot.confidence.copy(), {}
    for tool in sorted(set(filter(None, pilot.tools))):
        own = np.flatnonzero((tools == tool) & (confidence >= LIKELY))
        own = own[np.argsort(-confidence[own], kind="stable")]
        allowed = budget * (2 if tool in student.look_ups or tool == JSON else 1) * np.arange(1, len(own) + 1)
        within = np.flatnonzero(pilot.disagreed[own].cumsum() <= allowed + np.sqrt(allowed))  # one standard error more
        if len(within):
            floors[tool] = LIKELY if within[-1] == len(own) - 1 else float(confidence[own[within[-1]]])
        confidence[(tools == tool) & (confidence < floors.get(tool, np.inf))] = np.nan
    return Fitted(student.with_floors(floors), pilot._replace(confidence=confidence))


def _sample(examples: Sequence[Example]) -> tuple[list[int], list[int]]:
    """Whole tasks, numbered in an order that their ids decide, until there are enough calls."""
    by_task = defaultdict(list)
    for at, example in enumerate(examples):
        by_task[example.task_id].append(at)
    places: list[int] = []
    tasks: list[int] = []
    for number, task in enumerate(sorted(by_task, key=digest)):
        if len(places) < MOST_CALLS:
            places += by_task[task][:MOST_CALLS_OF_A_TASK]
            tasks += [number] * (len(places) - len(tasks))
    return places, tasks


def _gate(drafts: list[list[Draft]], agreed: list[list[bool]], wanted: NDArray[np.bool_]) -> Gate:
    places = np.flatnonzero(wanted)
    outcomes = np.array([outcome for at in places for outcome in agreed[at]], np.float32)
    if not len(outcomes):
        return Gate.hopeless()
    kept = [draft for at in places for draft in drafts[at]]
    return fit_gate(kept, outcomes)


class _Choices:
    """A row for each value that an argument could have taken."""

    def __init__(self) -> None:
        self.rows: list[Hashes] = []
        self.targets: list[tuple[float, float]] = []
        self.tasks: list[int] = []
        self.choices: list[int] = []
        self._cells = 0

    def add(self, action: Action, calls: list[ToolCall], following: int, view: View, task: int) -> None:
        """The first `following` of the calls are in the very next reply. Later arguments are those of the first."""
        schema = schema_of(action.name, view.request)
        given = [(at < following, arguments_of(call)) for at, call in enumerate(calls)]
        chosen: list[Option] = []
        for slot in action.slots or () if self._cells < MOST_CELLS else ():
            options = options_for(slot, view, enum_at(slot.path, schema), chosen)
            keys = [value_key(held[slot.path]) if slot.path in held else LEFT_OUT for _, held in given]
            right = [key for key in keys if key in options] or [ELSEWHERE]
            best = {key for key, (is_next, _) in zip(keys, given, strict=True) if is_next and key in options}
            best = best or {right[0]}
            if len(options) > 1:
                rows = features_of(slot, view, list(options.values()), chosen)
                self.targets += [((key in best) / len(best), key in right) for key in options]
                self.choices += [len(self.rows)] * len(rows)
                self.tasks += [task] * len(rows)
                self.rows += rows
                self._cells += sum(map(len, rows))
            chosen.append(options[right[0]])
            given = [one for one, key in zip(given, keys, strict=True) if key == right[0]] or given


def _fit_drafters(examples: Sequence[Example], tasks: list[int], repertoire: Repertoire) -> list[Drafter]:
    """One without each fold, and the last from all."""
    actions, contexts, choices = repertoire.actions, [], _Choices()
    targets = np.zeros((len(examples), 2 * len(actions) + 1), np.float32)
    for row, (example, view) in enumerate(views_of(examples, repertoire.fixed_lines)):
        contexts.append(context_of(view))
        following = calls_in(example.reply)
        distinct: dict[Hashable, ToolCall] = {call_key(call): call for call in (*following, *example.also)}
        targets[row, -1] = len(following) > 1
        for at, action in enumerate(actions):
            if calls := [call for call in distinct.values() if call.name == action.name]:
                count = sum(call.name == action.name for call in following)
                targets[row, at], targets[row, len(actions) + at] = 1, count > 0
                choices.add(action, calls, count, view, tasks[row])
    tool_features, tool_rows = design([row for row, _ in contexts], tasks, [weights for _, weights in contexts], 8000)
    value_features, value_rows = design(choices.rows, choices.tasks, None, 200_000)
    value_targets, competing = np.array(choices.targets, np.float32), np.array(choices.choices, np.intp)
    drafters = []
    for fold in range(FOLDS + 1):
        calls_kept = np.flatnonzero(np.array(tasks) % FOLDS != fold)
        kept = np.flatnonzero(np.array(choices.tasks) % FOLDS != fold)
        tools = Linear(tool_features, fit_tools(tool_rows[calls_kept], targets[calls_kept]))
        values = Linear(value_features, fit_values(value_rows[kept], value_targets[kept], competing[kept]))
        drafters.append(Drafter(repertoire, tools, values))
    return drafters
