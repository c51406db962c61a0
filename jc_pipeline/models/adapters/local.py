"""An ONNX encoder or cross-encoder, run in this process with no training."""

import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import MAX_OPTIONS, Request, Response, Usage
from jc_pipeline.models.checkpoints import content_version
from jc_pipeline.models.failures import CallFailed, ModelUnavailable
from jc_pipeline.models.local.hub import commit_of
from jc_pipeline.models.local.onnx import MODEL_FILES, TOKENIZER_FILE, OnnxText, model_file
from jc_pipeline.models.local.scorers import HEAD_FILE, Scorer, scorer_for
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.wire import systemone
from jc_pipeline.models.wire.validation import member, parsed

_MAX_TOKENS = 512


class LocalAdapter:
    max_questions = 1
    max_options = MAX_OPTIONS

    def __init__(self, settings: ModelSettings, root: Path) -> None:
        self._root = root
        self._source = settings.path or settings.model or ""
        self._commit = None
        folder = located(root, self._source)
        if folder.is_dir():
            self.version = f"{folder.resolve().name}@{content_version(folder)}"
        elif settings.path:
            raise InputError(f"{folder} is not a folder. Give the one that holds model.onnx and {TOKENIZER_FILE}.")
        else:
            self._commit = commit_of(self._source, settings.revision, TOKENIZER_FILE)
            self.version = f"{self._source}@{self._commit[:12]}"

    def wire(self, request: Request) -> dict[str, Any]:
        return systemone.encode_request(request, self._source)

    async def ask(self, request: Request) -> Response:
        if request.images:
            raise CallFailed("this model takes no images")
        scorer = self._scorer
        started = time.perf_counter()
        answers = {name: scorer.answer(request.state, question) for name, question in request.questions.items()}
        milliseconds = round((time.perf_counter() - started) * 1000, 3)
        return Response(answers, self.version, Usage(cost_usd=0.0, latency_ms=milliseconds))

    @cached_property
    def _scorer(self) -> Scorer:
        config_file = self._optional_file("config.json")
        config = parsed(config_file.read_bytes()) if config_file else None
        window = min(_MAX_TOKENS, member(config, "max_position_embeddings") or _MAX_TOKENS)
        model = OnnxText(self._file(*MODEL_FILES), self._file(TOKENIZER_FILE), window)
        labels = {int(position): str(label) for position, label in (member(config, "id2label") or {}).items()}
        head = (
            self._optional_file(HEAD_FILE) if member(config, "model_type") == "modernbert" or not self._commit else None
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
        return model_file(self._source, self._root, *names, revision=self._commit)

    def _optional_file(self, name: str) -> Path | None:
        with suppress(ModelUnavailable):
            return self._file(name)
        return None
