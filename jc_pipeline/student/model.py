"""A fitted student: two plain files, and the arithmetic that answers one case. It needs numpy alone."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.questions import Answer, Question, State
from jc_pipeline.models.failures import ModelUnavailable
from jc_pipeline.student.encoder import Encoder, encoder_in, is_intact
from jc_pipeline.student.signals import Contest, Exemplars, centred, closeness, stacked
from jc_pipeline.student.terms import Lexicon, terms_of
from jc_pipeline.student.view import view_of

CARD_FILE = "student.json"
WEIGHTS_FILE = "weights.npz"
FORMAT = 1
UNFAMILIAR = "unlike any input that the student was fitted on"

Arrays = dict[str, NDArray[Any]]


class Recipe(msgspec.Struct, frozen=True):
    """Kernel ridge regression on `lexical` * TF-IDF cosine + a Gaussian of the embeddings, if `sharpness` is set."""

    ridge: float
    lexical: float = 1.0
    sharpness: float | None = None


class Card(msgspec.Struct, frozen=True):
    """What a student is, apart from its arrays."""

    format: int
    features: str
    options: tuple[str, ...]
    recipe: Recipe
    encoder: str | None  # a folder beside the student's
    least_known: float  # an input is unfamiliar if less than this share of its terms is known,
    least_cosine: float  # or if no exemplar is as near as this

    @classmethod
    def read(cls, folder: Path) -> "Card | None":
        try:
            return msgspec.json.decode((folder / CARD_FILE).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None


class Student:
    def __init__(self, card: Card, arrays: Arrays, encoder: Encoder | None) -> None:
        self.card = card
        self._arrays = arrays
        self._encoder = encoder
        self._lexicon = Lexicon(arrays["buckets"], arrays["rarity"])
        self._exemplars = Exemplars(arrays["embeddings"], arrays["bounds"]) if encoder else None
        self._columns = {option: column for column, option in enumerate(card.options)}
        self.version = _version_of(card, arrays)

    @classmethod
    def load(cls, folder: Path) -> "Student":
        card, arrays = _read(folder)
        return cls(card, arrays, encoder_in(folder.parent / card.encoder) if card.encoder else None)

    def save(self, folder: Path) -> None:
        packed = BytesIO()
        np.savez(packed, allow_pickle=False, **self._arrays)
        write_atomically(folder / WEIGHTS_FILE, packed.getvalue())
        write_atomically(folder / CARD_FILE, msgspec.json.format(msgspec.json.encode(self.card)))

    def answer(self, state: State, question: Question) -> Answer:
        columns = [self._columns.get(option, -1) for option in question.options]
        offered = np.zeros(len(self._columns) + 1, dtype=np.bool_)  # column -1 takes the options that it never met
        offered[columns] = True
        if not offered[:-1].any():
            return Answer(error="the student knows none of the options on offer")

        view = view_of(state)
        rows, values = self._lexicon.weigh(terms_of(view))
        scores = values[None] @ self._arrays["term_weights"][rows]
        familiar = values @ values >= self.card.least_known
        likeness = []
        if self._encoder and (exemplars := self._exemplars) and self.card.recipe.sharpness:
            cosines = (exemplars.embeddings @ centred(self._encoder.embed(view.gist), self._arrays["centre"]))[None]
            scores += closeness(cosines, self.card.recipe.sharpness) @ self._arrays["exemplar_weights"]
            likeness = exemplars.likeness(cosines, exemplars.lengths[None], exemplars.counts[None])
            familiar &= likeness[0].max() >= self.card.least_cosine

        contest = Contest.of(stacked(scores, likeness), self._arrays["blend"], offered[None, :-1])
        chances = [*contest.probabilities(self._arrays["correction"])[0].tolist(), 0.0]
        probabilities = {option: chances[column] for option, column in zip(question.options, columns, strict=True)}
        return Answer.most_probable(probabilities, None if familiar else UNFAMILIAR)


def stored_version(folder: Path) -> str | None:
    """The version of the student in a folder, or None if it or its encoder is damaged. No encoder is started."""
    try:
        card, arrays = _read(folder)
    except ModelUnavailable:
        return None
    return None if card.encoder and not is_intact(folder.parent / card.encoder) else _version_of(card, arrays)


def _read(folder: Path) -> tuple[Card, Arrays]:
    if (card := Card.read(folder)) and card.format > FORMAT:
        raise ModelUnavailable(f"{folder} holds a student from a later release. Upgrade jc-pipeline.")
    with (
        suppress(OSError, ValueError, EOFError, BadZipFile),
        np.load(folder / WEIGHTS_FILE, allow_pickle=False) as saved,
    ):
        if card:
            return card, dict(saved)
    raise ModelUnavailable(f"{folder} holds no readable student. Run `jcp run` to fit it again, then export.")


def _version_of(card: Card, arrays: Arrays) -> str:
    """From the content, so that an altered student cannot pass for the one that was certified."""
    content = xxhash.xxh3_64(msgspec.json.encode(card))
    for name in sorted(arrays):
        content.update(arrays[name].tobytes())
    return f"{card.features}-{content.hexdigest()}"
