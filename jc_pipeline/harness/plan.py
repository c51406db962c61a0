"""A harness's arms and tasks, worked out from the study."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import msgspec
import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Question
from jc_pipeline.harness.attempts import Arm
from jc_pipeline.harness.experiment import lend_keys
from jc_pipeline.harness.stamps import code_stamp
from jc_pipeline.harness.tasks import Task, all_tasks, chosen_tasks
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.settings.harness import ArmSettings, HarnessSettings
from jc_pipeline.trials.students.fitting import fitted_settings
from jc_pipeline.trials.students.splits import FIT, draw_of

ORIGIN = "harness"


def arm_settings(study: Study) -> dict[str, ArmSettings]:
    """Every arm, the baseline first."""
    harness, tested = study.settings.harness, study.settings.tested
    arms = (harness and harness.arms) or {name: ArmSettings(decider=name) for name in tested}
    for name, arm in arms.items():
        if arm.kind != "baseline" and arm.decider not in tested:
            raise InputError(
                f"{study.settings_file}: the decider of arm {name} is {arm.decider}, which is not a candidate. "
                f"Add it under candidates, or name one of: {', '.join(tested)}."
            )
    return {BASELINE: ArmSettings(kind="baseline"), **arms}


@dataclass(frozen=True)
class PlannedArm:
    arm: Arm
    stamp: str
    task_ids: frozenset[str]


class Plan:
    def __init__(self, study: Study, harness: HarnessSettings) -> None:
        main = harness.llm or study.settings.baseline
        if main is None:
            raise InputError(f"{study.settings_file}: the harness needs a main model. Set harness.llm.")
        self.study, self.main = study, main
        self.harness = harness.model_copy(update={"llm": main})
        self.tasks = all_tasks(study)
        self.chosen = chosen_tasks(study, self.tasks)
        lend_keys(study)

    @cached_property
    def task_stamps(self) -> dict[str, str]:
        measured_by = self.harness.model_dump(include={"seed", "scorer", "expected_field", "side_effects"})
        common = digest(
            code_stamp(located(self.study.root, self.harness.path)), measured_by, digest(self.main.result_settings)
        )
        return {task.id: digest(common, task.text) for task in self.tasks}

    def baseline(self, tasks: Iterable[Task]) -> PlannedArm:
        return PlannedArm(Arm(BASELINE, "baseline"), "", frozenset(task.id for task in tasks))

    def fixed_arms(self) -> list[PlannedArm]:
        """The baseline and the arms whose deciders need no fitting."""
        planned = []
        for arm in self._arms(students=False):
            model = self.study.settings.tested[arm.decider] if arm.decider else None
            stamp = digest(arm, digest(model.result_settings)) if model else ""
            arm.model = model.model_dump(exclude_defaults=True) if model else None
            planned.append(PlannedArm(arm, stamp, frozenset(task.id for task in self.chosen)))
        return planned

    def student_arms(self) -> list[PlannedArm]:
        """Each runs on a random share of the tasks, none of which its students learnt from."""
        planned = []
        choices = self.study.tables.read(CHOICES, ORIGIN).select("choice_id", "definition").rows()
        for arm in self._arms(students=True):
            for choice_id, definition in choices:
                if fitted := fitted_settings(self.study, str(arm.decider), choice_id):
                    question = msgspec.json.decode(definition, type=Question)
                    arm.students[choice_id] = (fitted.result_settings, question)
            if arm.students:
                splits = self.study.tables.read(SPLITS).filter(pl.col("choice_id").is_in(list(arm.students)))
                learnt, share = set(splits.filter(side=FIT)["task_id"]), min(splits["test_share"])
                unseen = (task.id for task in self.chosen if task.id not in learnt and draw_of(task.id) < share)
                planned.append(PlannedArm(arm, digest(arm), frozenset(unseen)))
        return planned

    def version_of(self, arm: Arm) -> str | None:
        """Students and policies have none here, because their versions are part of the arm's stamp."""
        if arm.kind == "baseline":
            name, model = BASELINE, self.main
        elif arm.model is not None:
            name, model = str(arm.decider), ModelSettings.model_validate(arm.model)
        else:
            return None
        with Evaluator.of(self.study, name, model) as asked:
            return asked.current_version()

    def _arms(self, students: bool) -> list[Arm]:
        arms = (
            Arm(name, arm.kind)
            if arm.kind == "baseline"
            else Arm(name, arm.kind, arm.decider, arm.tau, arm.tau_by_site, self.harness.keep)
            for name, arm in arm_settings(self.study).items()
        )
        tested = self.study.settings.tested
        return [arm for arm in arms if students == bool(arm.decider and tested[arm.decider].fitted)]
