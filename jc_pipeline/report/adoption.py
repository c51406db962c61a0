"""The ways in which an agent can take up the study's policy."""

from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.policy.exporting import DEFAULT_FOLDER, current_policy
from jc_pipeline.policy.snippet import code_to_paste, prompt_of
from jc_pipeline.report.details import MOST_CHOICES
from jc_pipeline.router.live.sites import Sites
from jc_pipeline.router.requirements import install_line
from jc_pipeline.study.folder import Study

_WRAP = """\
from jc_pipeline import Router

client = Router({folder!r}).wrap(client)  # an OpenAI or Anthropic client, blocking or async
"""


def adoption(study: Study) -> dict[str, Any] | None:
    try:
        policy, notes = current_policy(study)
    except InputError:
        return None  # there is no verdict, or the study has changed since: `jcp export` says which
    if not policy.rules:
        return None
    folder = study.root / DEFAULT_FOLDER
    chat = {rule.choice_id for site in Sites(policy).routed for rule in site.rules}
    by_proxy = chat | {name for name, rule in policy.rules.items() if rule.origin == "shadow" and rule.together}
    return {
        "folder": str(folder),
        "by_proxy": bool(by_proxy),
        "wrap": _WRAP.format(folder=str(folder)) if chat else None,
        "code": code_to_paste(policy, folder),
        "code_only": [name for name in policy.rules if name not in by_proxy][:MOST_CHOICES],
        "prompts": {name: prompt_of(rule) for name, rule in list(policy.rules.items())[:MOST_CHOICES]},
        # A student's files are at the same paths in the study as they will be in the policy.
        "install": install_line(policy, study.root),
        "notes": notes[:MOST_CHOICES],
    }
