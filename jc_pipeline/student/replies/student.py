"""The fitted student: answering, saving and loading."""

import io
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np
from xxhash import xxh3_128

from jc_pipeline.core.agreement import calls_in
from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.errors import InputError
from jc_pipeline.student.replies.drafting import Draft, Drafter, Repertoire
from jc_pipeline.student.replies.files import REPLY_FILES
from jc_pipeline.student.replies.scorers import Floats, Forest, Linear, sigmoid
from jc_pipeline.student.replies.turns import View

FORMAT = 1  # to be raised whenever features change, since old weights would then mean something else
UNSURE = "replies like this one differed too often on the tasks that it learnt from"


class Answer(NamedTuple):
    reply: Message | None
    confidence: float  # that the whole reply agrees; NaN without a reply
    held_back: str | None  # why there is no reply


class Gate(NamedTuple):
    """The chance that a draft agrees: a blend of a forest and a logistic model."""

    forest: Forest
    weights: Floats  # of the signals; the last is the intercept

    @classmethod
    def hopeless(cls) -> "Gate":
        """For a student that never had a draft to be judged on."""
        zero = np.zeros(1, np.int32)
        return cls(Forest(zero, zero, np.zeros(1), np.zeros((1, 2), np.int32), np.zeros(1)), np.zeros(0))

    def confidences(self, drafts: list[Draft]) -> Floats:
        if not len(self.weights):
            return np.zeros(len(drafts))
        rows = np.array([draft.signals for draft in drafts], np.float32)
        scores = rows @ self.weights[:-1] + self.weights[-1]
        # Finer differences near 1 mean nothing, and a threshold among them would turn good replies away.
        return np.minimum(0.6 * self.forest.predict(rows) + 0.4 * sigmoid(scores), 0.999)


def best_of(drafts: list[Draft], confidences: Floats) -> int:
    return int(np.argmax(confidences + [draft.preference for draft in drafts]))


class _Saved(msgspec.Struct):
    format: int
    version: str
    repertoire: Repertoire


class ReplyStudent:
    def __init__(self, drafter: Drafter, gate: Gate) -> None:
        self._drafter, self._gate = drafter, gate
        self._fixed = frozenset(drafter.repertoire.fixed_lines)
        self._arrays = [*drafter.tools, *drafter.values, *gate.forest, gate.weights]

    @property
    def look_ups(self) -> list[str]:
        return self._drafter.repertoire.look_ups

    @cached_property
    def version(self) -> str:
        content = xxh3_128(msgspec.json.encode((FORMAT, self._drafter.repertoire)))
        for array in self._arrays:
            content.update(array.tobytes())
        return content.hexdigest()[:16]

    def reply(self, request: ChatRequest) -> Answer:
        try:
            drafts, reason = self._drafter.drafts(View(request, self._fixed))
        except (RecursionError, UnicodeEncodeError):
            drafts, reason = [], "the conversation is nested too deeply, or has broken characters"
        if not drafts:
            return Answer(None, float("nan"), reason)
        confidences = self._gate.confidences(drafts)
        best = best_of(drafts, confidences)
        reply, confidence, floors = drafts[best].reply, float(confidences[best]), self._drafter.repertoire.floors
        if floors is not None and any(confidence < floors.get(call.name, np.inf) for call in calls_in(reply)):
            return Answer(None, float("nan"), UNSURE)
        return Answer(reply, confidence, None)

    def with_floors(self, floors: dict[str, float]) -> "ReplyStudent":
        repertoire = msgspec.structs.replace(self._drafter.repertoire, floors=floors)
        return ReplyStudent(replace(self._drafter, repertoire=repertoire), self._gate)

    def save(self, folder: Path) -> None:
        packed = io.BytesIO()
        np.savez_compressed(packed, *self._arrays)
        write_atomically(folder / REPLY_FILES[1], packed.getvalue())
        saved = _Saved(FORMAT, self.version, self._drafter.repertoire)
        write_atomically(folder / REPLY_FILES[0], msgspec.json.format(msgspec.json.encode(saved), indent=1))

    @classmethod
    def load(cls, folder: Path) -> "ReplyStudent":
        try:
            saved = msgspec.json.decode((folder / REPLY_FILES[0]).read_bytes(), type=_Saved)
            with np.load(io.BytesIO((folder / REPLY_FILES[1]).read_bytes()), allow_pickle=False) as packed:
                arrays = [packed[f"arr_{at}"] for at in range(10)]
        except (OSError, ValueError, KeyError, EOFError, BadZipFile, msgspec.DecodeError) as error:
            raise InputError.at(folder, None, "the student's files are missing or damaged. Fit it again") from error
        drafter = Drafter(saved.repertoire, Linear(*arrays[:2]), Linear(*arrays[2:4]))
        student = cls(drafter, Gate(Forest(*arrays[4:9]), arrays[9]))
        if saved.format != FORMAT or saved.version != student.version:
            raise InputError.at(folder, None, "the student was edited, or fitted by another release. Fit it again")
        return student
