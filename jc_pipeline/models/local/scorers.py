"""How each kind of ONNX text model scores a question's options. The shape of its output tells the kind."""

import zipfile
from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.core.questions import Answer, Question, State
from jc_pipeline.models.failures import CallFailed, ModelUnavailable, TooLarge
from jc_pipeline.models.local.onnx import OnnxText
from jc_pipeline.models.wire.validation import as_text, member

Floats = NDArray[np.floating]

HEAD_FILE = "score_head.pt"

_COSINE_SCALE = 20  # what sentence encoders are usually trained with
_MASK = "[MASK]"
_LONGEST_TOKEN = 40  # characters: a text that cannot fit is refused without tokenizing it


def scorer_for(model: OnnxText, window: int, labels: list[str], head: Path | None) -> "Scorer":
    output = model.run("a text")
    if output.ndim == 2 and head is not None:
        return Markers(model, window, _head_weights(head, output.shape[1]))
    if output.ndim == 2 or output.size > max(len(labels), 3):
        return Similarity(model, window)
    entailment = [position for position, label in enumerate(labels) if label.lower().startswith("entail")]
    if output.size == 1 or entailment:
        return CrossEncoder(model, window, entailment[0] if entailment else None)
    return Classifier(model, window, labels)


class Scorer(ABC):
    def __init__(self, model: OnnxText, window: int) -> None:
        self._model = model
        self._window = window

    def answer(self, state: State, question: Question) -> Answer:
        logits = np.asarray(self.logits(_text_of(state), question), dtype=np.float64)
        if not np.isfinite(logits).all():
            return Answer(error="invalid reply: the model's output is not a number")
        shares = np.exp(logits - logits.max())
        return Answer.most_probable(dict(zip(question.options, (shares / shares.sum()).tolist(), strict=True)))

    @abstractmethod
    def logits(self, state: str, question: Question) -> Floats: ...

    def _run_whole(self, *texts: str) -> Floats:
        if sum(map(len, texts)) > self._window * _LONGEST_TOKEN or len(self._model.token_ids(*texts)) > self._window:
            raise TooLarge
        return self._model.run(*texts)


class Similarity(Scorer):
    """A sentence encoder: the option whose wording lies nearest to the state."""

    def __init__(self, model: OnnxText, window: int) -> None:
        super().__init__(model, window)
        self._option = lru_cache(maxsize=4096)(lambda text: _unit(model.run(text)))
        self._state = lru_cache(maxsize=1)(lambda text: _unit(self._run_whole(text)))

    def logits(self, state: str, question: Question) -> Floats:
        options = np.array([self._option(text) for text in _wordings(question)])
        logits: Floats = _COSINE_SCALE * options @ self._state(state)
        return logits


class CrossEncoder(Scorer):
    """It reads the state beside each option: a reranker, or an inference model with an entailment label."""

    def __init__(self, model: OnnxText, window: int, entailment: int | None) -> None:
        super().__init__(model, window)
        self._entailment = entailment

    def logits(self, state: str, question: Question) -> Floats:
        if question.type == "noul" and not question.descriptions:
            return np.array([self._support(state, as_text(question.instructions)), 0.0])
        lead = "This is about " if self._entailment is not None and question.type == "choice" else ""
        return np.array([self._support(state, lead + text) for text in _wordings(question)])

    def _support(self, state: str, text: str) -> float:
        """The log-odds that the state bears the text out."""
        if self._entailment is None:
            return float(self._run_whole(text, state).item())
        logits = self._run_whole(state, text)
        return float(logits[self._entailment] - np.logaddexp.reduce(np.delete(logits, self._entailment)))


class Classifier(Scorer):
    """A model that was trained on the options themselves."""

    def __init__(self, model: OnnxText, window: int, labels: list[str]) -> None:
        super().__init__(model, window)
        self._positions = {label.casefold(): position for position, label in enumerate(labels)}

    def logits(self, state: str, question: Question) -> Floats:
        names = [option.casefold() for option in question.options]
        if set(names) != self._positions.keys():
            raise CallFailed("the options are not the labels in this classifier's config.json")
        return self._run_whole(state)[[self._positions[name] for name in names]]


class Markers(Scorer):
    """jev-control-es: one pass over a prompt of its own, with each option scored at a mask token."""

    def __init__(self, model: OnnxText, window: int, weights: Floats) -> None:
        super().__init__(model, window)
        self._weights = weights
        (self._mask,) = set(model.token_ids(_MASK)) - set(model.token_ids(""))

    def logits(self, state: str, question: Question) -> Floats:
        names = ("yes", "no") if question.type == "noul" else question.options
        defined = [f"- {name}: {as_text(text)}" for name, text in question.descriptions.items() if text]
        asked = "\n".join([as_text(question.instructions), *(["Option definitions:", *defined] if defined else [])])
        lines = [f"Context: {state}\nQuestion: {asked}\nOptions:\n- {names[0]}: ", *(f"\n- {n}: " for n in names[1:])]
        prompt = "".join(line.replace(_MASK, "MASK") + _MASK for line in lines)
        hidden = self._run_whole(prompt)
        logits: Floats = hidden[np.array(self._model.token_ids(prompt)) == self._mask] @ self._weights
        return logits


def _head_weights(head: Path, width: int) -> Floats:
    """A PyTorch file is a zip of raw tensors, which can be read without running its pickle. The bias cancels out."""
    if zipfile.is_zipfile(head):
        with zipfile.ZipFile(head) as archive:
            tensors = [item for item in archive.infolist() if "/data/" in item.filename and item.file_size == width * 4]
            if len(tensors) == 1:
                return np.frombuffer(archive.read(tensors[0]), dtype="<f4")
    raise ModelUnavailable(f"{head} is not one linear layer of {width} float32 weights.")


def _unit(output: Floats) -> Floats:
    vector = output.mean(axis=0) if output.ndim == 2 else output
    unit: Floats = vector / np.linalg.norm(vector)
    return unit


def _text_of(state: State) -> str:
    if isinstance(state, list) and state and all(isinstance(member(turn, "role"), str) for turn in state):
        return "\n".join(f"{turn['role']}: {as_text(turn.get('content'))}" for turn in state)
    return as_text(state)


def _wordings(question: Question) -> list[str]:
    described = [as_text(question.descriptions.get(option)) for option in question.options]
    if question.type == "noul":
        claim = as_text(question.instructions)
        return [described[0] or claim, described[1] or f"It is not so that {claim}"]
    names = [option.replace("_", " ") for option in question.options]
    return [
        (text if name.isdigit() else f"{name}: {text}") if text else name
        for name, text in zip(names, described, strict=True)
    ]
