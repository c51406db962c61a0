"""What a swap promises."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

BudgetOf = Literal["routed", "all"]
Looks = Literal["one", "many"]

# A threshold that routes less than this share of cases is not worth a change to the agent.
WORTHWHILE = 0.1


@dataclass(frozen=True)
class Promise:
    budget: float = 0.05
    level: float = 0.95
    budget_of: BudgetOf = "routed"
    looks: Looks = "one"

    def __post_init__(self) -> None:
        require_share("budget", self.budget, 0.05)
        require_share("level", self.level, 0.95)
        if self.budget_of not in ("routed", "all"):
            raise ValueError(f"budget_of must be 'routed' or 'all', not {self.budget_of!r}.")
        if self.looks not in ("one", "many"):
            raise ValueError(f"looks must be 'one' or 'many', not {self.looks!r}.")

    @property
    def doubt(self) -> float:
        """The allowed chance of a wrong verdict."""
        return 1 - self.level

    @property
    def fewest_tasks(self) -> int:
        """That could prove the budget: single-case tasks, none of which disagrees."""
        return math.ceil(math.log(self.doubt) / math.log1p(-self.budget))

    def sharing(self, share: float) -> "Promise":
        """The same promise for one of several tests, which gets this share of the doubt."""
        return Promise(self.budget, 1 - self.doubt * share, self.budget_of, self.looks)


def require_share(name: str, value: object, example: float) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1, such as {example}, not {value!r}.")
