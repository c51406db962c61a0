"""The router's drift test. Plain Python, so that a router loads no numerical library for it."""

import math
from collections.abc import Sequence

from jc_pipeline.stats.promise import require_share

# Each alternative multiplies the odds of disagreeing, from a slight breach to a collapse.
_ODDS_RATIOS = (1.3, 2.0, 4.0, 12.0)
_PATIENCE = 200  # half of the test's wealth is staked on a drift that begins within this many audits
USUAL_RATE, _HIGH_RATE = 0.02, 0.25
_HALF_LIFE = 12  # audits, of the high rate
_SUSPICIOUS = 2  # times what has been staked


class Audit:
    """Watches audited cases for a broken budget, whenever the break begins.

    A fresh bet against the budget opens at every audit, and the openings' stakes sum to 1. While the budget holds
    and audits are independent, the chance of ever raising the alarm is at most `1 - level`. A long clean history
    delays the alarm only by its logarithm.
    """

    def __init__(self, budget: float, level: float = 0.95, state: Sequence[float] | None = None) -> None:
        require_share("budget", budget, 0.05)
        require_share("level", level, 0.95)
        self._alarm = 1 / (1 - level)
        self._if_agreed = [1 / (1 - budget + budget * ratio) for ratio in _ODDS_RATIOS]
        audited, disagreed, broken, *self._wealth = state or [0.0] * (3 + len(_ODDS_RATIOS))
        self.audited, self.disagreed, self.broken = int(audited), int(disagreed), bool(broken)

    def observe(self, disagreed: bool) -> bool:
        """Count one audited case, and say whether the budget has been shown broken. The alarm stays raised."""
        self.audited += 1
        self.disagreed += bool(disagreed)
        if not self.broken:
            unstaked = _PATIENCE / (_PATIENCE + self.audited)
            opening = unstaked / (_PATIENCE + self.audited - 1) / len(_ODDS_RATIOS)
            self._wealth = [
                (wealth + opening) * factor * (ratio if disagreed else 1)
                for wealth, factor, ratio in zip(self._wealth, self._if_agreed, _ODDS_RATIOS, strict=True)
            ]
            self.broken = sum(self._wealth) + unstaked >= self._alarm
        return self.broken

    def rate(self, unread: int = 0) -> float:
        """The share of calls to audit: high at first, and whenever the bets are winning. Only the past sets it.

        `unread` audits could not be compared, and say that more would be no use either.
        """
        if sum(self._wealth) > _SUSPICIOUS * self.audited / (_PATIENCE + self.audited) and not self.broken:
            return _HIGH_RATE
        return max(USUAL_RATE, _HIGH_RATE * math.pow(0.5, (self.audited + unread) / _HALF_LIFE))

    @property
    def state(self) -> list[float]:
        """What to pass to a new Audit so that it carries on from here."""
        return [self.audited, self.disagreed, float(self.broken), *self._wealth]
