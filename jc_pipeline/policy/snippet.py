"""What people read in a policy's folder: code to paste into the agent, and each choice's prompt."""

import builtins
import keyword
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.router.exchange import plain_prompt
from jc_pipeline.router.policy import POLICY_FILE, Policy, Rule

STATE_PLACEHOLDER = "{{ state }}"

_OPENING = '''\
"""Copy what you need into the agent: each `jcp export` writes this file anew.

Each function stands in for one call to the main model. `main` is your code for that call: it is given the same
input, and returns the model's reply or just the option. `task_id` names the request or conversation.
The result has `.answer` (the option), `.routed`, `.reason`, `.spares_call` and, if the main model was asked, `.reply`.
"""

from pathlib import Path

from jc_pipeline import Router

# The policy is beside this file or, once the code is pasted elsewhere, where it was exported to.
router = Router(Path(__file__).parent if Path(__file__).with_name({policy_file!r}).exists() else {folder!r})
'''
_PASTED_OPENING = """\
from jc_pipeline import Router

router = Router({folder!r})
"""
_FUNCTION = """

{comments}
def {name}({given}, main, task_id{options}):
    return router.decide({arguments})


async def {name}_async({given}, main, task_id{options}):
    return await router.adecide({arguments})
"""
_TAKEN = {"router", "Router", "Path", *dir(builtins)}


def snippet_of(policy: Policy, folder: Path) -> str:
    """The module that is kept in the policy's folder."""
    return _OPENING.format(policy_file=POLICY_FILE, folder=str(folder)) + _functions_of(policy)


def code_to_paste(policy: Policy, folder: Path) -> str:
    return _PASTED_OPENING.format(folder=str(folder)) + _functions_of(policy)


def _functions_of(policy: Policy) -> str:
    """Trace text reaches the code only through `repr`."""
    calls = _by_call(policy.rules.values())
    names = code_names(rules[0].choice_id if len(rules) == 1 else rules[0].site or "" for rules in calls)
    return "".join(map(_functions_for, names, calls))


def code_names(texts: Iterable[str]) -> list[str]:
    """A distinct name for each, good for a function or a file."""
    names: list[str] = []
    for text in texts:
        name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:60]
        if not name.isidentifier() or keyword.iskeyword(name) or name in _TAKEN:
            name = f"decide_{name}".rstrip("_")
        while name in names or name.endswith("_async"):
            name += "_2"
        names.append(name)
    return names


def prompt_of(rule: Rule) -> str:
    if rule.whole_call:
        return f"{rule.model} is sent the agent's own request, unchanged.\n"
    if not rule.prompt:
        return f"[system]\n{plain_prompt(rule.question)}\n\n[user]\n{STATE_PLACEHOLDER}\n"
    return "\n".join(_shown(body) for body in rule.prompt)


def _shown(body: dict[str, object]) -> str:
    if isinstance(messages := body.get("messages"), list):
        return "\n".join(f"[{message['role']}]\n{message['content']}\n" for message in messages)
    return msgspec.json.format(msgspec.json.encode(body)).decode() + "\n"


def _by_call(rules: Iterable[Rule]) -> list[list[Rule]]:
    """Choices from traces that were proven together are decided together. A tool comes before its arguments."""
    calls: dict[tuple[str, ...], list[Rule]] = {}
    for rule in sorted(rules, key=lambda rule: (rule.field or "").startswith("argument:")):
        calls.setdefault(rule.together if rule.origin == ORIGIN and rule.together else (rule.choice_id,), []).append(
            rule
        )
    return list(calls.values())


def _functions_for(name: str, rules: Sequence[Rule]) -> str:
    given = "request" if rules[0].origin == ORIGIN else "state"
    varying = given == "state" and rules[0].options_vary
    ids = rules[0].choice_id if len(rules) == 1 else [rule.choice_id for rule in rules]
    arguments = f"{ids!r}, {given}={given}, main=lambda: main({given}), task_id=task_id"
    comments = [line for rule in rules for line in _remarks_on(rule)]
    if len(rules) > 1:
        comments.append("One call makes these choices. `.answers` has the option for each.")
    return _FUNCTION.format(
        name=name,
        comments="\n".join(f"# {line}" for line in comments),
        given=given,
        options=", options=None" if varying else "",
        arguments=arguments + (", options=options" if varying else ""),
    )


def _remarks_on(rule: Rule) -> list[str]:
    proof = rule.proof
    remarks = [
        f"{rule.choice_id!r}: {rule.model!r} answers about {proof.coverage:.1%} of cases. At most "
        f"{proof.budget * 100:g}% of {proof.budget_of} cases differ, with {proof.level * 100:g}% confidence."
    ]
    if rule.gate:
        remarks.append(f"Its confidence is a fitted gate's, which asks {', then '.join(map(repr, rule.gate.chain))}.")
    if rule.whole_call:
        remarks.append("When routed, `.reply` is the small model's whole message, in chat completions form.")
    elif (rule.field or "").startswith("argument:") and not rule.together:
        remarks.append("It is an argument of a tool. Ask only once that tool has been picked.")
    if not rule.together:
        remarks.append("The reply holds more than this choice, so routing it alone saves no call.")
    return remarks
