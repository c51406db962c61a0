"""From a study's recommendations to a policy folder that stands by itself."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.choices.since_export.last_export import LastExport
from jc_pipeline.core.atomic import DRAFT_SUFFIX, replacing, write_atomically
from jc_pipeline.core.choice import ORIGIN, Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Question, Request
from jc_pipeline.models.checkpoints import code_files
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.policy.for_live_calls import for_live_calls
from jc_pipeline.policy.omissions import actions_file, left_out, recommended_swaps
from jc_pipeline.policy.snippet import STATE_PLACEHOLDER, code_names, prompt_of, snippet_of
from jc_pipeline.policy.staleness import why_stale
from jc_pipeline.router.audits import AUDIT_FOLDER, forget_audits
from jc_pipeline.router.policy import POLICY_FILE, Policy, Proof, Rule
from jc_pipeline.router.requirements import install_line
from jc_pipeline.student.model import CARD_FILE, WEIGHTS_FILE, Card
from jc_pipeline.student.replies.files import REPLY_FILES, writes_replies
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.shadow import RECORDED_QUESTIONS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS
from jc_pipeline.study.trial_folders import POLICY_FOLDER, drifted_at, note_export
from jc_pipeline.trials.students.fitting import fitted_settings
from jc_pipeline.trials.students.gate_store import stored_gate
from jc_pipeline.verdicts.terms import outdated_choices

DEFAULT_FOLDER = POLICY_FOLDER
SNIPPET_FILE = "snippet.py"
_PARTS = _STUDENTS, _MODELS, _PROMPTS, _ACTIONS = "students", "models", "prompts", "actions"
_RARELY_NEW = 0.01


@dataclass(frozen=True)
class Export:
    folder: Path
    policy: Policy
    notes: list[str]


def export_policy(study: Study, folder: Path | None = None, on_trial: bool = False) -> Export:
    """Write the policy in place of any earlier one in the folder. Its audit is kept. No model is called."""
    folder = (folder or study.root / DEFAULT_FOLDER).resolve()
    with study.locked():
        policy, notes = current_policy(study, on_trial)
        policy = for_live_calls(study, policy)
        if policy.lookalikes:
            notes.append(
                "A site with no swap makes calls just like a routed site's. The proxy and Router.wrap cannot tell "
                "them apart, so they route such calls only with the header X-Jcp-Site."
            )
        earlier = _earlier_policy(folder).choices
        retired = {choice_id: msgspec.structs.replace(choice, retired=True) for choice_id, choice in earlier.items()}
        policy = msgspec.structs.replace(policy, choices=retired | policy.choices)
        if not on_trial and any(rule.origin == ORIGIN for rule in policy.rules.values()):
            # The folder may be moved, and the study must know which later calls an agent could have routed.
            _write(study, policy, (kept := LastExport(study)).policy_folder)
            kept.note()
        _write(study, policy, folder)
        if not on_trial:
            note_export(study, folder)
    return Export(folder, policy, notes)


def _write(study: Study, policy: Policy, folder: Path) -> None:
    written = set()
    for name, rule in zip(code_names(policy.rules), policy.rules.values(), strict=True):
        written.add(prompt := folder / _PROMPTS / f"{name}.txt")
        write_atomically(prompt, prompt_of(rule))
    files = [pair for rule in policy.rules.values() for pair in _files_of(study, rule)]
    files += (
        pair
        for swap in recommended_swaps(study)
        if swap["choice_id"] in policy.rules
        for pair in _action_files(study, swap)
    )
    for source, copy in dict.fromkeys(files):
        written.add(folder / copy)
        with replacing(folder / copy) as draft:
            shutil.copyfile(source, draft)
    write_atomically(folder / SNIPPET_FILE, f"# {install_line(policy, folder)}\n" + snippet_of(policy, folder))
    policy.write(folder)
    wanted = written | {parent for file in written for parent in file.parents}
    for stale in sorted({path for part in _PARTS for path in (folder / part).rglob("*")} - wanted, reverse=True):
        stale.rmdir() if stale.is_dir() else stale.unlink()


def current_policy(study: Study, on_trial: bool = False) -> tuple[Policy, list[str]]:
    """The policy that the study supports now, and what its user should know about it.

    A swap that lowered the task score is left out, unless the policy is `on_trial`, which can clear it.
    """
    if not study.tables.count(RECOMMENDATIONS):
        raise InputError(f"{study.root} has no verdicts to export. Approve some choices and run `jcp run` first.")
    reviewed, outdated, swaps = reviewed_choices(study), set(outdated_choices(study)), recommended_swaps(study)
    omitted = left_out(study, swaps, on_trial)
    rules, notes = {}, [f"{choice_id} is left out, because {why}." for choice_id, why in omitted.items()]
    for swap in swaps:
        choice_id, name = swap["choice_id"], swap["model"]
        if choice_id in omitted:
            continue
        choice, model = reviewed.get(choice_id), study.settings.tested[name]
        model = fitted_settings(study, name, choice_id) or model if model.fitted else model
        question = choice.question if choice else msgspec.json.decode(swap["definition"], type=Question)
        edited = "its budget or other settings have changed" if choice_id in outdated else None
        if cause := why_stale(study, swap, model, question, reviewed) or edited:
            raise InputError(f"The verdict on {choice_id} is out of date: {cause}. Run `jcp run`, then export.")
        rules[choice_id] = _rule(study, swap, model, question, choice)
        notes += _notes_on(rules[choice_id])
    sites = {choice.beside or choice.site for choice in reviewed.values() if choice.approved}
    choices = {choice_id: choice for choice_id, choice in reviewed.items() if (choice.beside or choice.site) in sites}
    return Policy(synthetic=study.settings.synthetic, rules=rules, choices=choices), list(dict.fromkeys(notes))


def forget_in_policy(study: Study, task_ids: Collection[str]) -> None:
    """Rid the study's own policy folders of the tasks' audits, and of students that the study no longer has."""
    folder = study.root / DEFAULT_FOLDER
    forget_audits(folder / AUDIT_FOLDER, set(task_ids))
    for copy in (copy for each in (folder, LastExport(study).policy_folder) for copy in each.glob(f"{_STUDENTS}/*/")):
        if not (study.students / copy.name).exists():
            shutil.rmtree(copy)


def _earlier_policy(folder: Path) -> Policy:
    """Exporting prunes the folder, so it must not be anybody else's. An empty policy claims a new one."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the policy.")
    if not (folder / POLICY_FILE).exists():
        if any(not path.name.endswith(DRAFT_SUFFIX) for path in folder.glob("*")):
            raise InputError(f"{folder} holds other files and no policy. Give a new or empty folder.")
        Policy().write(folder)
    try:
        return Policy.read(folder)
    except InputError:
        raise InputError(f"{folder / POLICY_FILE} is not a policy that can be replaced. Give a new folder.") from None


def _rule(study: Study, swap: dict[str, Any], model: ModelSettings, question: Question, choice: Choice | None) -> Rule:
    choice_id = swap["choice_id"]
    prompt = []
    if model.url and not swap["whole_call"]:
        with Evaluator(swap["model"], model, root=study.root) as evaluator:
            prompt = evaluator.wire_requests(Request(STATE_PLACEHOLDER, {choice_id: question}))
    settings = _settings_in_policy(study, model)
    if swap["whole_call"] and not model.fitted:
        settings["whole_call"] = True
    gate, gate_student = stored_gate(study, swap) or (None, None)
    partners = [step.model for step in gate.steps[1:]] if gate else []
    options_vary, known_options = _options_met(study, choice_id, question)
    return Rule(
        **{key: swap[key] for key in ("choice_id", "origin", "site", "field", "model", "model_version", "threshold")},
        question=question,
        options_vary=options_vary,
        known_options=known_options,
        settings=settings,
        prompt=prompt,
        gate=gate,
        gate_student=gate_student,
        partners={name: _settings_in_policy(study, study.settings.tested[name]) for name in partners},
        all_or_nothing=bool(swap["all_or_nothing"]),
        cases_per_task=swap["cases_per_task"],
        never_route=tuple(swap["never_route"] or ()),
        whole_call=bool(swap["whole_call"]),
        caps_offers=bool(swap["whole_call"]),
        together=tuple(swap["together"] or ()),
        needs_reply=tuple(swap["needs_reply"] or ()),
        main_models=_main_models(study, choice_id) if swap["origin"] == "shadow" else (),
        actions=(code := actions_file(study, swap)) and _actions_in_policy(study, code),
        drifted_at=drifted_at(study).get(swap["site"]) if choice else None,
        proof=msgspec.convert(swap, Proof),
    )


def _settings_in_policy(study: Study, model: ModelSettings) -> dict[str, Any]:
    settings = model.model_dump(exclude_defaults=True)
    for key, path in () if model.fitted else _places_of(study, model).items():
        travels = _travels(study, model, path)
        settings[key] = (_MODELS / path.relative_to(study.root)).as_posix() if travels else str(path)
    return settings


def _main_models(study: Study, choice_id: str) -> tuple[str, ...]:
    """The names by which the app asked for the model that a recorded choice was judged against."""
    cases = current_cases(study, "shadow").filter(choice_id=choice_id)
    asked = study.tables.scan(RECORDED_QUESTIONS).join(cases, left_on="record_id", right_on="step_id", how="semi")
    return tuple(asked.select(pl.col("asked_for").drop_nulls().unique().sort()).collect().to_series())


def _actions_in_policy(study: Study, code: str) -> str:
    path = located(study.root, code).resolve()
    return (_ACTIONS / Path(digest(code)[:8], path.name)).as_posix()


def _action_files(study: Study, swap: Row) -> list[tuple[Path, Path]]:
    """A Python file takes the modules beside it that it imports."""
    if not (code := actions_file(study, swap)):
        return []
    path, folder = located(study.root, code).resolve(), Path(_actions_in_policy(study, code)).parent
    return [
        (file, folder / file.relative_to(path.parent))
        for file in (code_files(path) if path.suffix == ".py" else [path])
    ]


def _options_met(study: Study, choice_id: str, question: Question) -> tuple[bool, tuple[str, ...] | None]:
    """A new option is a change to the agent, unless new ones came up all the time."""
    cases = current_cases(study).filter(choice_id=choice_id)
    menus = cases.select("task_id", "options").drop_nulls().unique().collect()
    if all(set(menu) == set(question.options) for menu in menus["options"].unique().to_list()):
        return False, None
    offered = menus.explode("options").drop_nulls().unique()
    novel = offered.filter(pl.col("options").is_unique(), ~pl.col("options").is_in(question.options))
    if novel["task_id"].n_unique() > _RARELY_NEW * cases.select(pl.col("task_id").n_unique()).collect().item():
        return True, None
    return True, tuple(sorted({*question.options, *offered["options"]}))


def _notes_on(rule: Rule) -> list[str]:
    notes = [
        f"{name} is read from {place}, which was not copied. It must be there too "
        f"wherever the policy runs, or its path in {POLICY_FILE} corrected."
        for name, settings in {rule.model: rule.settings, **rule.partners}.items()
        for key in ("path", "watch", "model")
        if Path(place := settings.get(key, "")).is_absolute() and (key != "model" or settings["api"] == "local")
    ]
    if not rule.together:
        notes.append(f"{rule.choice_id} saves no call by itself, because the rest of its reply is needed too.")
    return notes


def _places_of(study: Study, model: ModelSettings) -> dict[str, Path]:
    """The files and folders that a model's settings name."""
    named = {"path": model.path, "watch": model.watch, "model": model.model if model.api == "local" else None}
    places = {key: located(study.root, name).resolve() for key, name in named.items() if name}
    return {key: path for key, path in places.items() if key != "model" or path.is_dir()}


def _travels(study: Study, model: ModelSettings, path: Path) -> bool:
    """A copy of the weights behind an endpoint would never show that they had changed."""
    return path.is_relative_to(study.root) and not model.url


def _files_of(study: Study, rule: Rule) -> list[tuple[Path, Path]]:
    """Each file of the study that a rule needs, and its place in the policy."""
    students = [study.root / settings["path"] for settings in rule.all_settings if settings["api"] == "student"]
    models = [study.settings.tested[name] for name in (rule.model, *rule.partners)]
    return [
        *((file, file.relative_to(study.root)) for student in students for file in _student_files(student)),
        *(pair for model in models if not model.fitted for pair in _model_files(study, model)),
    ]


def _student_files(student: Path) -> list[Path]:
    """What is known of the tasks that it learnt from stays behind."""
    if writes_replies(student):
        return [student / name for name in REPLY_FILES]
    card = Card.read(student)
    encoder = (student.parent / card.encoder).glob("[!.]*") if card and card.encoder else ()
    return [student / WEIGHTS_FILE, student / CARD_FILE, *encoder]


def _model_files(study: Study, model: ModelSettings) -> list[tuple[Path, Path]]:
    files = list[Path]()
    for key, path in _places_of(study, model).items():
        if not _travels(study, model, path):
            continue
        if path.is_dir():
            files += filter(Path.is_file, path.rglob("*"))
        else:
            files += code_files(path) if key == "path" and model.api == "python" else [path]
    return [(file, _MODELS / file.relative_to(study.root)) for file in files]
