"""Synthetic records in stuntdouble's shape, and the steps that `jcp run` takes with them."""

from jc_pipeline.shadow.actions import apply_actions
from jc_pipeline.shadow.importing import import_records
from jc_pipeline.shadow.measures import measure_traffic
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.proxy.proxying import TEAM, URGENT


def team(billing):
    shares = {"billing": billing, "shipping": round(1 - billing, 6)}
    return {"type": "choice", "choice": max(shares, key=shares.get), "probabilities": shares}


def urgent(yes):
    return {"type": "noul", "noul": yes}


def result(answers, model, elapsed_ms=10):
    """`answers` may be an error's text."""
    if isinstance(answers, str):
        return {"model": None, "answers": None, "usage": None, "elapsedMs": elapsed_ms, "error": answers}
    return {"model": model, "answers": answers, "usage": {"input_tokens": 500}, "elapsedMs": elapsed_ms, "error": None}


def record(number, star, double=None, version="kev-1", **more):
    questions = more.pop("questions", None) or {name: {"team": TEAM, "urgent": URGENT}[name] for name in star}
    return {
        "id": f"r{number}",
        "request": {"model": "jev-latest", "state": {"ticket": number}, "questions": questions},
        "star": result(star, "jev-1.13.0", 100 + number),
        "doubles": {} if double is None else {"kev": result(double, version, number)},
        **more,
    }


def judge(study, *paths):
    summary = import_records(study, paths)
    apply_actions(study)
    measure_traffic(study)
    compute_verdicts(study)
    return summary
