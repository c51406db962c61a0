"""The policy file: which model answers which choice, on what terms, and what was proven."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Question
from jc_pipeline.models.settings import ModelSettings

POLICY_FILE = "policy.json"
FORMAT = 1


class Proof(msgspec.Struct, frozen=True, kw_only=True):
    """The recommendation that a rule rests on. The `recommendations` table describes each field."""

    budget: float
    budget_of: Literal["routed", "all"]
    level: float
    looks: str
    compared: int | None
    cases: int
    tasks: int
    coverage: float
    disagreement: float | None
    calls_saved: float | None
    saving_per_1000: float | None


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    choice_id: str
    origin: str
    site: str | None
    field: str | None
    question: Question
    options_vary: bool = False
    known_options: tuple[str, ...] | None = None  # where they vary: all that were met, unless new ones are usual
    model: str
    model_version: str
    settings: dict[str, Any]  # as in study.yaml, with paths from the policy's folder
    prompt: list[dict[str, Any]] = []  # the request bodies that the model is sent, around a placeholder state
    threshold: float
    all_or_nothing: bool = False
    cases_per_task: int
    never_route: tuple[str, ...] = ()
    whole_call: bool = False
    proof: Proof

    @property
    def key(self) -> str:
        """Audits add up for as long as this stays the same, however often the policy is exported."""
        terms = self.threshold, self.cases_per_task, self.never_route, self.proof.budget, self.proof.budget_of
        return digest(self.choice_id, self.question, self.model, self.model_version, terms)

    def covers(self, asked: Question) -> bool:
        """Whether a question is the one that was certified."""
        own = self.question
        if (asked.type, asked.instructions) != (own.type, own.instructions):
            return False
        if any(
            asked.descriptions.get(name) != own.descriptions.get(name) for name in {*asked.options} & {*own.options}
        ):
            return False
        if self.options_vary:
            return self.known_options is None or set(asked.options) <= set(self.known_options)
        return asked.options == own.options if own.type == "score" else set(asked.options) == set(own.options)


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    synthetic: bool = False
    rules: dict[str, Rule] = {}
    # How to read the prompts and replies of choices found in traces. One that loses its rule stays here, so that the
    # agent's code goes on working with the main model.
    choices: dict[str, Choice] = {}

    @classmethod
    def read(cls, folder: Path) -> "Policy":
        file = folder / POLICY_FILE
        try:
            content = file.read_bytes()
            if msgspec.json.decode(content, type=_Format).format > FORMAT:
                raise InputError(f"{file} was written by a later release. Upgrade jc-pipeline.")
            policy = msgspec.json.decode(content, type=cls)
            for rule in policy.rules.values():
                ModelSettings.model_validate(rule.settings)
            return policy
        except OSError as error:
            raise InputError(f"{file} cannot be read ({error.strerror}). `jcp export` writes it.") from None
        except ValueError as error:
            raise InputError(f"{file} is not a policy ({error}). Run `jcp export` again.") from None

    def write(self, folder: Path) -> None:
        write_atomically(folder / POLICY_FILE, msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def at_site(self, site: str) -> list[Choice]:
        return [choice for choice in self.choices.values() if choice.site == site]

    def rule_for(self, name: str, question: Question) -> Rule | None:
        """The rule that covers a question, which goes by its choice's id or by the name that it was recorded under."""
        rules = [self.rules[name]] if name in self.rules else (r for r in self.rules.values() if r.field == name)
        covering = [rule for rule in rules if rule.covers(question)]
        return covering[0] if len(covering) == 1 else None


class _Format(msgspec.Struct):
    format: int


def folder_of(policy: Path | str) -> Path:
    """A policy is named by its folder or by its file."""
    path = Path(policy).expanduser().resolve()
    return path.parent if path.name == POLICY_FILE else path
