"""JevControl's experiment.yaml, as settings of a study. Its keys stay in that file and in the environment."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError, field_validator

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located, stored_path
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import QuestionType
from jc_pipeline.models.probe import discover
from jc_pipeline.models.serving.catalogue import warn_of_generic_prompt
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.settings_section import cause_of
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.settings.harness import POLICY_ARM, ArmSettings
from jc_pipeline.study.yaml_file import read_validated

_NO_KEY = ("", "EMPTY")


class _Part(BaseModel, extra="allow", coerce_numbers_to_str=True, hide_input_in_errors=True):
    """That format ignores settings that it does not know, so here they are only pointed out."""


class _Endpoint(_Part):
    name: str = ""
    base_url: str = "http://localhost:8000/v1"
    model: str = ""
    api_key: str | None = None
    kind: Literal["openai", "openai-text", "jev"] = "openai"
    price_in_per_m: float | None = Field(None, ge=0)
    price_out_per_m: float | None = Field(None, ge=0)
    extra_body: dict[str, Any] = {}
    timeout_s: PositiveFloat = 120
    decide_max_tokens: PositiveInt | None = None

    @field_validator("base_url")
    @classmethod
    def _can_be_stored(cls, url: str) -> str | None:
        try:
            return ModelSettings(api="chat", url=url).url
        except ValidationError as error:
            raise ValueError(cause_of(error)) from None

    def settings(self) -> dict[str, Any]:
        priced = self.price_in_per_m is not None or self.price_out_per_m is not None
        settings = {
            "api": "systemone" if self.kind == "jev" else "chat",
            "url": self.base_url,
            "model": self.model or None,
            "key_env": self.variable if self.key else None,
            "price_in": (self.price_in_per_m or 0) if priced else None,
            "price_out": (self.price_out_per_m or 0) if priced else None,
            "extra_body": _plain(self.extra_body) or None,
            "timeout_s": self.timeout_s,
            "max_tokens": self.decide_max_tokens,
            "logprobs": False if self.kind == "openai-text" else None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    @property
    def variable(self) -> str:
        """Tied to the address, so that the key can reach no other."""
        return f"JCP_EXPERIMENT_KEY_{digest(self.name, self.base_url, self.model)[:8].upper()}"

    @property
    def key(self) -> str | None:
        return None if self.api_key in _NO_KEY else self.api_key


class _Arm(_Part, ArmSettings, frozen=True):
    id: str
    decider: _Endpoint | None = None  # type: ignore[assignment]
    temperature: PositiveFloat = 1
    temperatures: dict[QuestionType, PositiveFloat] = {}


class _Files(_Part):
    path: str
    tasks: str | None = None
    side_effects: list[str] = []


class _Experiment(_Part):
    name: str | None = None
    harness: _Files
    llm: _Endpoint
    arms: list[_Arm]
    n_tasks: int | None = Field(None, ge=0)
    concurrency: int = Field(1, ge=1, le=64)
    seed: int = 0
    bootstrap: int | None = None  # intervals here come from a method that needs no resampling
    margin: float = Field(0.05, gt=0, lt=1)
    scorer: Literal["harness", "exact", "contains"] = "harness"
    expected_field: str = "expected"
    capture_text: bool = False
    timeout_s: PositiveFloat | None = None

    @field_validator("arms")
    @classmethod
    def _ids_differ(cls, arms: list[_Arm]) -> list[_Arm]:
        if len({arm.id for arm in arms}) < len(arms):
            raise ValueError("two arms have the same id. Give each its own.")
        return arms

    def deciders(self) -> dict[str, tuple[str, _Endpoint, dict[str, Any]]]:
        """By arm: a candidate's name, endpoint and calibration. Arms that are alike in both share the candidate."""
        found: dict[str, tuple[str, _Endpoint, dict[str, Any]]] = {}
        for arm in self.arms:
            if arm.kind != "baseline" and (endpoint := arm.decider):
                calibration = arm.model_dump(include={"temperature", "temperatures"}, exclude_defaults=True)
                name = endpoint.name or endpoint.model or arm.id
                alike = [other for other, *rest in found.values() if rest == [endpoint, calibration]]
                if name == BASELINE or any(name == other for other, _, _ in found.values()):
                    name = f"{name}-{arm.id}"
                found[arm.id] = (alike[0] if alike else name, endpoint, calibration)
        return found

    def keys(self) -> dict[str, str]:
        endpoints = (self.llm, *(arm.decider for arm in self.arms))
        return {endpoint.variable: endpoint.key for endpoint in endpoints if endpoint and endpoint.key}


def is_experiment(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()


def apply_experiment(study: Study, path: Path) -> None:
    """Make the experiment the study's harness, and its deciders candidates, in place of an earlier experiment's."""
    experiment = read_validated(path, _Experiment)
    parts = [
        experiment,
        experiment.harness,
        experiment.llm,
        *experiment.arms,
        *(arm.decider for arm in experiment.arms),
    ]
    if unknown := sorted({name for part in parts if part for name in part.model_extra or ()}):
        note(f"{path}: ignoring unknown settings: {', '.join(unknown)}.")

    deciders, files = experiment.deciders(), experiment.harness
    baselines = [arm.id for arm in experiment.arms if arm.kind == "baseline"]
    arms = {
        f"{arm.id}-arm" if arm.id in (BASELINE, POLICY_ARM) else arm.id: {
            "kind": arm.kind,
            **({"decider": deciders[arm.id][0]} if arm.id in deciders else {}),
            **arm.model_dump(include={"label", "tau", "tau_by_site"}, exclude_defaults=True),
        }
        for arm in experiment.arms
        if arm.id not in baselines[:1]
    }
    harness = {
        "experiment": stored_path(study.root, path),
        "path": stored_path(study.root, _found(path, files.path)),
        "tasks": files.tasks and stored_path(study.root, _found(path, files.tasks)),
        # The main model answers as it does in the agent, and has no use for a confidence.
        "llm": experiment.llm.settings() | {"logprobs": False},
        "arms": arms or {BASELINE: {"kind": "baseline"}},
        "side_effects": files.side_effects or None,
        "n_tasks": experiment.n_tasks or None,
        "capture_text": experiment.capture_text,
        **experiment.model_dump(
            include={"concurrency", "seed", "scorer", "expected_field", "timeout_s"}, exclude_defaults=True
        ),
    }
    os.environ.update(experiment.keys())
    models = {name: endpoint.settings() | calibration for name, endpoint, calibration in deciders.values()}
    for name, model in models.items():
        if model["api"] == "systemone":
            model["url"] = _gateway_route(study, name, model)
            continue
        # That format has no words for a model's own prompt, so one that was added in study.yaml stays.
        if (saved := study.settings.candidates.get(name)) and saved.model == model.get("model"):
            model |= saved.model_dump(include={"prompt", "system_prompt"}, exclude_none=True)
        if "prompt" not in model:
            warn_of_generic_prompt(name, model.get("model") or name)
    earlier = study.settings.harness
    with study.editing_settings() as document:
        candidates = document.setdefault("candidates", {})
        if earlier and earlier.experiment:
            for name in {arm.decider or "" for arm in earlier.arms.values()} - models.keys():
                candidates.pop(name, None)
        candidates.update(models)
        if earlier:  # that format has no words for these
            harness |= earlier.model_dump(include={"holdout", "keep"}, exclude_defaults=True)
        document["harness"] = {name: value for name, value in harness.items() if value is not None}
        if "margin" in experiment.model_fields_set:
            document["margin"] = experiment.margin
        if experiment.name:
            document["title"] = experiment.name


def _gateway_route(study: Study, name: str, model: dict[str, Any]) -> str | None:
    """A gateway has one of several routes below its base URL. It is found by probing, once."""
    known = study.settings.candidates.get(name)
    if known and known.api == "systemone" and known.url and known.url.startswith(model["url"].rstrip("/")):
        return known.url
    return discover(name, model["url"], model.get("model"), api="systemone", key_env=model.get("key_env")).url


def lend_keys(study: Study) -> None:
    """Put the experiment's keys into this process's environment, where its models look for them."""
    harness = study.settings.harness
    if harness and harness.experiment and (path := located(study.root, harness.experiment)).is_file():
        os.environ.update(read_validated(path, _Experiment).keys())


def _found(experiment: Path, given: str) -> Path:
    """A relative path starts at the experiment's folder, or else where the command was typed."""
    for folder in (experiment.parent, Path.cwd()):
        if (path := folder / Path(given).expanduser()).is_file():
            return path
    raise InputError(f"{experiment}: {given} does not exist. Correct the path under harness.")


def _plain(value: Any) -> Any:
    """Without the comments that the YAML reader attaches, since one could hold a key."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
