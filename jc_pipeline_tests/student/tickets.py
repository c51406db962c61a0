"""A synthetic support desk, and the steps of `jcp run` without Dagster."""

import json
import random

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.trials import testing
from jc_pipeline.trials.students.fitting import fit_students
from jc_pipeline.trials.students.gates import fit_gates
from jc_pipeline.verdicts.engine import compute_verdicts

TOPICS = {
    "billing": ["invoice", "charge", "receipt", "payment", "card fee"],
    "delivery": ["parcel", "courier", "tracking number", "shipment", "doorstep"],
    "login": ["password", "account lock", "reset link", "username", "one-time code"],
}
OPENINGS = ["Hello, my", "About the", "Trouble with a", "Who can explain this", "Once more the", "Please check our"]
ENDINGS = ["looks wrong", "is missing", "needs a look today", "makes no sense", "was fine last week", "worries me"]
SYSTEM = "Send the ticket to a team. Reply with exactly one of: billing, delivery, login"
NO_ENCODER = "task_partitions: 0\ncandidates:\n  student: {api: student, encoder: none}\n"


def ticket(number):
    """Its text and team. One in ten names no topic, so that its team is a guess."""
    dice = random.Random(number)
    team = dice.choice(list(TOPICS))
    topic = "thing" if dice.random() < 0.1 else dice.choice(TOPICS[team])
    return f"{dice.choice(OPENINGS)} {topic} {dice.choice(ENDINGS)} (ref {number})", team


def request_for(text, system=SYSTEM):
    return {"messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]}


def call(number, text=None, team=None):
    own_text, own_team = ticket(number)
    return {"task_id": f"t{number}", "site": "triage", **request_for(text or own_text), "output": team or own_team}


def new_study(folder, settings=NO_ENCODER):
    study = Study.open(folder / "study")
    study.settings_file.write_text(settings)
    return study


def add_calls(study, calls):
    log = study.exports / f"calls-{len(list(study.exports.iterdir()))}.jsonl"
    log.write_text("".join(json.dumps(each) + "\n" for each in calls))
    import_exports(study, [study.exports])
    detect_choices(study)
    set_approval(study, ["all"], True)
    build_cases(study)


def judge(study):
    summary = fit_students(study)
    testing.test_candidates(study)
    fit_gates(study)
    compute_verdicts(study)
    return summary
