"""The ways in which an agent can take up the study's policy."""

from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.policy.exporting import DEFAULT_FOLDER, current_policy
from jc_pipeline.policy.snippet import code_to_paste, prompt_of
from jc_pipeline.report.details import MOST_CHOICES
from jc_pipeline.router.requirements import install_line
from jc_pipeline.study.folder import Study

_OF_CALLS = ("traces", "shadow")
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
    # Only a call that is spared whole can be answered without the agent's help, and a harness's decision is no call.
    by_proxy = {name: rule.origin for name, rule in policy.rules.items() if rule.together and rule.origin in _OF_CALLS}
    return {
        "folder": str(folder),
        "by_proxy": bool(by_proxy),
        "wrap": _WRAP.format(folder=str(folder)) if "traces" in by_proxy.values() else None,
        "code": code_to_paste(policy, folder),
        "code_only": [name for name in policy.rules if name not in by_proxy][:MOST_CHOICES],
        "prompts": {name: prompt_of(rule) for name, rule in list(policy.rules.items())[:MOST_CHOICES]},
        # A student's files are at the same paths in the study as they will be in the policy.
        "install": install_line(policy, study.root),
        "notes": notes[:MOST_CHOICES],
    }
