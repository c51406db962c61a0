"""A policy's model together with its gates, which may ask a student before it and another model after it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Response, Usage
from jc_pipeline.models.batching import merged
from jc_pipeline.router.candidates import Candidate, Workplace
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.policy import Rule
from jc_pipeline.student.gate import STUDENT, Said, arguments_found


@dataclass
class _Walk:
    """One proposal on its way down a chain. Each model settles a stand-in for it."""

    proposal: Proposal
    links: list[tuple[Candidate, Rule]]
    asked: list[Proposal] = field(default_factory=list)

    def is_over(self) -> bool:
        """If so, it settles the proposal."""
        proposal, (view, *heard) = self.proposal, self.asked
        assert proposal.rule is not None
        assert proposal.rule.gate is not None
        if (last := self.asked[-1]).reason in ("model_error", "model_changed"):
            proposal.answer, proposal.reason, proposal.version = last.answer, last.reason, last.version
            return True
        request = proposal.request
        said = [Said(each.answer, arguments_found(request, each.reply) if request else None) for each in heard]
        if (answer := proposal.rule.gate.decide(view.answer, said)) is None:
            return False
        proposal.reply, proposal.by_student = last.reply, not heard
        proposal.judge(answer, proposal.rule.model_version, last.usage)
        return True


class Chain(Candidate):
    """For all the rules that name one model. Those with no gate are settled by that model alone."""

    def __init__(self, rule: Rule, place: Workplace) -> None:
        super().__init__(rule, place)
        self._models: dict[str, Candidate] = {_model_of(rule): self}
        self._links: dict[str, list[tuple[Candidate, Rule]]] = {}
        for own in (each for each in place.policy.rules.values() if _model_of(each) == _model_of(rule)):
            for link in _links_of(own):
                if (key := _model_of(link)) not in self._models:
                    self._models[key] = Candidate(link, place)
                self._links.setdefault(own.choice_id, []).append((self._models[key], link))

    def settle(self, proposals: list[Proposal]) -> None:
        for model, share in self._calls(proposals):
            Candidate.settle(model, share)

    async def asettle(self, proposals: list[Proposal]) -> None:
        for model, share in self._calls(proposals):
            await Candidate.asettle(model, share)

    def close(self) -> None:
        for model in self._models.values():
            Candidate.close(model)

    async def aclose(self) -> None:
        for model in self._models.values():
            await Candidate.aclose(model)

    def _calls(self, proposals: list[Proposal]) -> Iterator[tuple[Candidate, list[Proposal]]]:
        """Each must be made before the next is taken. Proposals that reach a model together share its call."""
        walks = [_Walk(each, self._links[each.choice_id]) for each in proposals if each.choice_id in self._links]
        plain, going = [each for each in proposals if each.choice_id not in self._links], walks
        while going or plain:
            shares: dict[Candidate, list[Proposal]] = {}
            if not going or going[0].asked:  # the students have been heard
                shares[self], plain = plain, []
            for walk in going:
                model, link = walk.links[len(walk.asked)]
                walk.asked.append(replace(walk.proposal, rule=link))
                shares.setdefault(model, []).append(walk.asked[-1])
            yield from ((model, share) for model, share in shares.items() if share)
            going = [walk for walk in going if not walk.is_over()]
        _share_usage(walks)


def _share_usage(walks: list[_Walk]) -> None:
    """Proposals that shared calls hold one usage, so that it is counted once. A student's costs nothing."""
    sums: dict[tuple[int, ...], Usage] = {}
    for walk in walks:
        usages = [each.usage for each in walk.asked[1:] or walk.asked]
        whole = merged([Response(usage=usage) for usage in usages], at_once=False).usage if usages[1:] else usages[0]
        walk.proposal.usage = sums.setdefault(tuple(map(id, usages)), whole)


def _model_of(rule: Rule) -> str:
    return digest(rule.model, rule.settings, rule.whole_call)


def _links_of(rule: Rule) -> list[Rule]:
    """A rule for each model that its gate may ask, in order."""
    if not rule.gate:
        return []
    models = [(STUDENT, rule.gate.student, False), *((s.model, s.version, rule.whole_call) for s in rule.gate.steps)]
    return [
        msgspec.structs.replace(rule, model=name, model_version=version, settings=settings, whole_call=whole, gate=None)
        for (name, version, whole), settings in zip(models, rule.all_settings, strict=True)
    ]
