"""What a router has done since it started, and a warning when that is far less than was promised."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from jc_pipeline.router.policy import Rule

log = logging.getLogger("jc_pipeline.router")

_BY_DESIGN = ("audit", "held_out", "key_unchecked", "needs_reply", "switched_off", "trial_worse")
_FEWEST_CALLS, _FEWEST_EXPECTED = 100, 40
_FAR_BELOW = 0.5


class Tally:
    def __init__(self) -> None:
        self._reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._saved_usd: dict[str, float] = {}
        self._lately: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def add(self, rules: Sequence[Rule], reason: str, spared: bool) -> None:
        """One call, which these rules are for. With none, it is of no site that the policy routes."""
        site = site_of(rules[0]) if rules else ""
        with self._lock:
            self._reasons[site][reason] += 1
            if spared and (usd := _usd_per_spared_call(rules)) is not None:
                self._saved_usd[site] = self._saved_usd.get(site, 0) + usd
            if rules and reason not in _BY_DESIGN:
                self._lately[site][reason] += 1
                self._compare(site, max(rules, key=lambda rule: rule.proof.cases).proof.coverage)

    def reasons(self) -> dict[str, dict[str, int]]:
        with self._lock:
            return {site: dict(counts) for site, counts in self._reasons.items()}

    def saved_usd(self) -> Mapping[str, float]:
        """An estimate: the calls spared, at what the study found such a call to cost."""
        with self._lock:
            return dict(self._saved_usd)

    def _compare(self, site: str, promised: float) -> None:
        lately = self._lately[site]
        calls = lately.total()
        if calls < _FEWEST_CALLS or calls * promised < _FEWEST_EXPECTED:
            return
        del self._lately[site]
        routed = lately.pop("routed", 0)
        if routed >= _FAR_BELOW * promised * calls:
            self._warned.discard(site)
        elif site not in self._warned:
            self._warned.add(site)
            log.warning(
                "%r was routed on %d of its last %d calls, where the study promised %.0f%%. The usual reason is %s.",
                *(site, routed, calls, 100 * promised, lately.most_common(1)[0][0]),
            )


def site_of(rule: Rule) -> str:
    return rule.site or rule.choice_id


def _usd_per_spared_call(rules: Sequence[Rule]) -> float | None:
    proofs = [rule.proof for rule in rules]
    calls = sum((proof.calls_saved or 0) * proof.cases for proof in proofs)
    if not calls or any(proof.saving_per_1000 is None for proof in proofs):
        return None
    return sum((proof.saving_per_1000 or 0) * proof.cases for proof in proofs) / 1000 / calls
