"""An ONNX encoder or cross-encoder, run in this process with no training."""

import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Request, Response, Usage
from jc_pipeline.models.checkpoints import content_version
from jc_pipeline.models.failures import CallFailed, ModelUnavailable
from jc_pipeline.models.in_process import InProcessModel
from jc_pipeline.models.local.hub import MODEL_FILES, TOKENIZER_FILE, commit_of, model_file
from jc_pipeline.models.wire import systemone
from jc_pipeline.models.wire.validation import member, parsed

if TYPE_CHECKING:
    from jc_pipeline.models.local.scorers import Scorer

_MAX_TOKENS = 512


class OnnxModel(InProcessModel):
    @property
    def _source(self) -> str:
        return self.settings.path or self.settings.model or ""

    def current_version(self) -> str:
        return self._locate()[0]

    def _locate(self) -> tuple[str, str | None]:
        """Its version, and its commit if it is from Hugging Face."""
        folder = located(self.root, self._source)
        if folder.is_dir():
            return f"{folder.resolve().name}@{content_version(folder)}", None
        if self.settings.path:
            raise InputError(f"{folder} is not a folder. Give the one that holds model.onnx and {TOKENIZER_FILE}.")
        commit = commit_of(self._source, self.settings.revision, TOKENIZER_FILE)
        return f"{self._source}@{commit[:12]}", commit

    _located = cached_property(_locate)
    _loaded_version = cached_property(lambda self: self._located[0])

    def wire(self, request: Request) -> dict[str, Any]:
        return systemone.encode_request(request, self._source)

    async def answer(self, request: Request) -> Response:
        if request.images:
            raise CallFailed("this model takes no images")
        with self._places:
            scorer, started = self._scorer, time.perf_counter()
            answers = {name: scorer.answer(request.state, question) for name, question in request.questions.items()}
        return Response(answers, usage=Usage(cost_usd=0.0, latency_ms=round((time.perf_counter() - started) * 1000, 3)))

    @cached_property
    def _scorer(self) -> "Scorer":
        from jc_pipeline.models.local.onnx import OnnxText  # loads numpy
        from jc_pipeline.models.local.scorers import HEAD_FILE, scorer_for

        config_file = self._optional_file("config.json")
        config = parsed(config_file.read_bytes()) if config_file else None
        window = min(_MAX_TOKENS, member(config, "max_position_embeddings") or _MAX_TOKENS)
        model = OnnxText(self._file(*MODEL_FILES), self._file(TOKENIZER_FILE), window)
        labels = {int(position): str(label) for position, label in (member(config, "id2label") or {}).items()}
        head = (
            self._optional_file(HEAD_FILE)
            if member(config, "model_type") == "modernbert" or not self._located[1]
            else None
        )
        try:
            return scorer_for(model, window, [labels[position] for position in sorted(labels)], head)
        except ModelUnavailable:
            raise
        except Exception as error:  # onnxruntime has no base class for its errors
            raise ModelUnavailable(
                f"{self._source} is not a text encoder or cross-encoder ({type(error).__name__}). "
                "Serve a language model with `jcp models serve`."
            ) from None

    def _file(self, *names: str) -> Path:
        return model_file(self._source, self.root, *names, revision=self._located[1])

    def _optional_file(self, name: str) -> Path | None:
        with suppress(ModelUnavailable):
            return self._file(name)
        return None
