"""Finds which of a policy's sites a request is of, by the gate that its verdicts were judged through."""

import re
from dataclasses import dataclass

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.templates import Template, Unlike, state_or_difference
from jc_pipeline.router.policy import Policy, Rule

_WORD = re.compile(r"[^\W\d]{3,}")
_READ_CHARS = 6000
_RESEMBLES = 0.7  # the share of a site's fixed words


@dataclass(frozen=True)
class Site:
    name: str
    place: str  # shared by versions that run side by side
    template: Template
    rules: tuple[Rule, ...]  # those that together spare its call
    words: frozenset[str]


class Sites:
    def __init__(self, policy: Policy) -> None:
        sites = {}
        for choice in (choice for choice in policy.choices.values() if not choice.retired):
            own = (rule for rule in policy.rules.values() if rule.site == choice.site and rule.origin == "traces")
            team = next((rule.together for rule in own if rule.together and _can_write(policy, rule)), ())
            rules = tuple(policy.rules[name] for name in team if name in policy.rules)
            words = _words(choice.template.wording[:_READ_CHARS])
            sites[choice.site] = Site(choice.site, choice.beside or choice.site, choice.template, rules, words)
        # Where nothing tells two apart, one with no swap has the last word.
        self._sites = sorted(sites.values(), key=lambda site: (-site.template.strictness, bool(site.rules)))
        self._lookalikes = policy.lookalikes
        self.routed = [site for site in self._sites if site.rules]

    def find(self, request: ChatRequest, named: str | None) -> tuple[Site | None, Unlike | None]:
        """The site, if any, and how the request differs from its calls, if it only resembles them."""
        sites = [
            site for site in self._sites if (named in (site.name, site.place) if named else site.template.has_marks)
        ]
        found = [(site, state_or_difference(site.template, request)) for site in sites]
        if admitting := [site for site, state in found if not isinstance(state, Unlike)]:
            return (admitting[0] if named or not self._is_unclear(admitting, request) else None), None
        ends = (*request.messages[:2], *request.messages[-1:])
        words = _words(" ".join(each.content[:_READ_CHARS] for each in ends)) if found else frozenset()
        for site, unlike in found:
            resembles = named or len(site.words & words) > _RESEMBLES * len(site.words)
            if site.rules and resembles and isinstance(unlike, Unlike):
                return site, unlike
        return None, None

    def _is_unclear(self, admitting: list[Site], request: ChatRequest) -> bool:
        best = admitting[0]
        if any(site.place != best.place and site.template.strictness == best.template.strictness for site in admitting):
            return True
        return any(not isinstance(state_or_difference(other, request), Unlike) for other in self._lookalikes)


def _can_write(policy: Policy, rule: Rule) -> bool:
    return rule.whole_call or rule.site in policy.forms


def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))
