"""What a study has spent on models, and the limit on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import msgspec

from jc_pipeline.core.atomic import private_folder, write_atomically
from jc_pipeline.core.errors import InputError
from jc_pipeline.models.failures import CostLimitReached


class Payer(Protocol):
    """What asking a model needs of a study."""

    root: Path
    cache: Path

    @property
    def settings(self) -> Any: ...


class _Ledger(msgspec.Struct):
    spent_usd: float


class Wallet:
    """Money is entered in the ledger before it is spent, a little ahead, and the rest is given back on `close`.

    So any number of processes can share one limit, and a crash can only overstate what was spent.
    """

    def __init__(self, ledger: Path, max_cost: float | None) -> None:
        self.ledger = ledger
        self.max_cost = max_cost
        self._lock = threading.Lock()
        self._drawn = self._spent = self._held = 0.0
        self._calls = 0

    @classmethod
    def of(cls, study: Payer) -> "Wallet":
        return cls(study.root / "spending.json", study.settings.max_cost)

    def spent(self) -> float:
        """The study's total, over all runs."""
        with self._lock:
            return max(0.0, self._read() - self._drawn + self._spent)

    def hold(self, usd: float) -> bool:
        """Set aside the most that a call can cost. False means: ask again when a call in flight has settled."""
        with self._lock:
            if self._cover(self._held + usd, self.max_cost):
                self._held += usd
                self._calls += 1
                return True
            if self._calls:
                return False
        raise CostLimitReached(
            f"Stopped at max_cost: ${self.spent():.4g} of ${self.max_cost:g} is spent, and the next call could cost "
            f"${usd:.2g}. Every answer so far is kept. Raise max_cost in study.yaml and run again to resume."
        )

    def settle(self, held: float, usd: float) -> None:
        with self._lock:
            self._calls -= 1
            self._held = self._held - held if self._calls else 0.0
            self._spent += usd
            self._cover(self._held, None)

    def close(self) -> None:
        """Give back what was not used. The wallet can be used again."""
        with self._lock:
            unused = self._drawn - self._spent - self._held
            if unused > 0:
                with self._turn():
                    self._draw(self._read(), -unused)

    def _cover(self, usd: float, limit: float | None) -> bool:
        missing = self._spent + usd - self._drawn
        if missing <= 1e-12:
            return True
        with self._turn():
            total = self._read()
            if limit is not None and total + missing > limit + 1e-12:
                return False
            ahead = max(0.01, self._spent / 50)
            if self.max_cost is not None:
                ahead = min(ahead, max(0.0, self.max_cost - total - missing) / 50)
            self._draw(total, missing + ahead)
        return True

    def _draw(self, total: float, usd: float) -> None:
        write_atomically(self.ledger, msgspec.json.encode(_Ledger(max(0.0, round(total + usd, 12)))) + b"\n")
        self._drawn += usd

    def _read(self) -> float:
        try:
            return msgspec.json.decode(self.ledger.read_bytes(), type=_Ledger).spent_usd
        except FileNotFoundError:
            return 0.0
        except msgspec.DecodeError:
            raise InputError.at(self.ledger, 1, 'expected {"spent_usd": NUMBER}. Correct it, or delete it.') from None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(private_folder(self.ledger.parent / ".state") / "spending.lock", mode=0o600):
            yield
