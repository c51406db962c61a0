"""The policy file: which model answers which choice, on what terms, and what was proven."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Question
from jc_pipeline.core.templates import Template, is_same_model
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.router.forms import ReplyForm
from jc_pipeline.student.gate import Gate

POLICY_FILE = "policy.json"
FORMAT = 2


class Proof(msgspec.Struct, frozen=True, kw_only=True):
    """The recommendation that a rule rests on. The `recommendations` table describes each field."""

    budget: float
    budget_of: Literal["routed", "all"]
    level: float
    compared: int | None
    cases: int
    tasks: int
    coverage: float
    disagreement: float | None
    calls_saved: float | None
    saving_per_1000: float | None
    agreement: float | None = None


class Promise(msgspec.Struct, frozen=True):
    """What the study expected the whole policy to save. The `savings` table describes each field."""

    calls_per_1000_tasks: float | None
    usd_per_1000_tasks: float | None
    seconds_per_1000_tasks: float | None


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
    gate: Gate | None = None  # it gives the confidence, in place of the model's own
    gate_student: str | None = None  # the folder of the student that the gate reads
    partners: dict[str, dict[str, Any]] = {}  # the settings of the gate's other models
    all_or_nothing: bool = False
    cases_per_task: int
    never_route: tuple[str, ...] = ()
    whole_call: bool = False
    caps_offers: bool = False  # a case whose answer is held back does not count towards `cases_per_task`
    together: tuple[str, ...] = ()  # the choices that spare a call if all are routed, its own among them
    needs_reply: tuple[str, ...] = ()  # answers that spare no call by themselves
    main_models: tuple[str, ...] = ()  # for recorded traffic. A choice from traces has them in its template
    actions: str | None = None  # the app's decide(state, answers), where the swap was proven on that
    drifted_at: float | None = None  # when the audit last stopped its site. Only later calls proved it
    proof: Proof

    @property
    def key(self) -> str:
        """Audits add up for as long as this stays the same, however often the policy is exported."""
        terms = self.threshold, self.cases_per_task, self.never_route, self.proof.budget, self.proof.budget_of
        version = self.gate.version if self.gate else self.model_version
        return digest(self.choice_id, self.question, self.model, version, terms, *filter(None, [self.drifted_at]))

    @property
    def chain(self) -> list[str]:
        """The models whose answers may be used, in the order that they are asked."""
        return self.gate.chain if self.gate else [self.model]

    @property
    def all_settings(self) -> list[dict[str, Any]]:
        """Of every model that it needs: the gate's student, if any, then its own and its partners."""
        student = [{"api": "student", "path": self.gate_student}] if self.gate else []
        return [*student, self.settings, *self.partners.values()]

    def covers(self, asked: Question) -> bool:
        """Whether a question is the one that was certified."""
        own = self.question
        if not is_same_question(own, asked):
            return False
        if self.options_vary:
            return self.known_options is None or set(asked.options) <= set(self.known_options)
        return asked.options == own.options if own.type == "score" else set(asked.options) == set(own.options)


def is_same_question(one: Question, other: Question) -> bool:
    """But for which options are on offer."""
    shared = {*one.options} & {*other.options}
    return (one.type, one.instructions) == (other.type, other.instructions) and all(
        one.descriptions.get(name) == other.descriptions.get(name) for name in shared
    )


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    synthetic: bool = False
    rules: dict[str, Rule] = {}
    # How to read the prompts and replies of choices found in traces. One that loses its rule stays here, so that the
    # agent's code goes on working with the main model.
    choices: dict[str, Choice] = {}
    forms: dict[str, ReplyForm] = {}  # by site
    lookalikes: tuple[Template, ...] = ()  # of sites with no rule, whose calls a rule's site would admit
    promise: Promise | None = None

    @property
    def key(self) -> str:
        return digest(sorted(rule.key for rule in self.rules.values()))[:12]

    @property
    def why_no_calls(self) -> str:
        traced = [rule for rule in self.rules.values() if rule.origin == "traces"]
        if any(rule.together for rule in traced):
            return "an earlier release exported it. Run `jcp export` again."
        if traced:
            return "each reply needs more than its choices. Mark what is unused in choices.yaml, or use Router.decide."
        return (
            "none of its choices was found in traces. Use Router.decide." if self.rules else "it certifies no choice."
        )

    @classmethod
    def read(cls, folder: Path) -> "Policy":
        file = folder / POLICY_FILE
        try:
            content = file.read_bytes()
            if msgspec.json.decode(content, type=_Format).format > FORMAT:
                raise InputError(f"{file} was written by a later release. Upgrade jc-pipeline.")
            policy = msgspec.json.decode(content, type=cls)
            for rule in policy.rules.values():
                for settings in rule.all_settings:
                    ModelSettings.model_validate(settings)
            return policy if policy.format == FORMAT else _from_format_1(policy)
        except OSError as error:
            raise InputError(f"{file} cannot be read ({error.strerror}). `jcp export` writes it.") from None
        except ValueError as error:
            raise InputError(f"{file} is not a policy ({error}). Run `jcp export` again.") from None

    def write(self, folder: Path) -> None:
        write_atomically(folder / POLICY_FILE, msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def at_site(self, site: str) -> list[Choice]:
        return [choice for choice in self.choices.values() if choice.site == site]

    def versions_of(self, choice_id: str) -> list[Choice]:
        """The same choice in each version of its site that is in use, the strictest first."""
        own = self.choices[choice_id]
        place = own.beside or own.site, own.field
        versions = [each for each in self.choices.values() if (each.beside or each.site, each.field) == place]
        # Where nothing tells two apart, one with no swap has the last word.
        versions.sort(key=lambda each: (-each.template.strictness, each.id in self.rules))
        return [each for each in versions if not each.retired] or [own]

    def rule_for(self, name: str, question: Question, model: str | None = None) -> Rule | None:
        """The rule that covers a question, which goes by its choice's id or by the name that it was recorded under."""
        rules = [self.rules[name]] if name in self.rules else (r for r in self.rules.values() if r.field == name)
        covering = [rule for rule in rules if rule.covers(question) and is_same_model(model, rule.main_models)]
        return covering[0] if len(covering) == 1 else None


def _from_format_1(policy: Policy) -> Policy:
    """Its rules do not say which answers spare a call, so only those that spared one whenever routed are taken to."""
    rules = {
        name: msgspec.structs.replace(rule, together=(name,))
        if (rule.proof.calls_saved or 0) >= (1e-9 if rule.origin == "shadow" else 0.99 * rule.proof.coverage)
        else rule
        for name, rule in policy.rules.items()
    }
    return msgspec.structs.replace(policy, rules=rules)


class _Format(msgspec.Struct):
    format: int


def folder_of(policy: Path | str) -> Path:
    """A policy is named by its folder or by its file."""
    path = Path(policy).expanduser().resolve()
    return path.parent if path.name == POLICY_FILE else path
