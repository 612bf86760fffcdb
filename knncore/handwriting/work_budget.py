"""A deterministic limit on the work of recognising one image or drawing.

Each operation whose count or size depends on the input calls `spend_work` before it runs, so the
limit also bounds the memory that those operations allocate. The costs are fixed estimates, in
units of about one microsecond of CPU time: an input has the same outcome on every machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from knncore._utils.progress import checkpoint
from knncore.errors import InputError

MAX_WORK_UNITS = 11_000_000


@dataclass
class WorkBudget:
    """The limit and the amount spent so far, in work units."""

    limit: float
    spent: float = 0


_ACTIVE_BUDGET: ContextVar[WorkBudget | None] = ContextVar("work_budget", default=None)


@contextmanager
def limit_work() -> Iterator[WorkBudget]:
    """Apply `MAX_WORK_UNITS` to the enclosed code. A nested call shares the outer budget."""
    budget = _ACTIVE_BUDGET.get() or WorkBudget(MAX_WORK_UNITS)
    token = _ACTIVE_BUDGET.set(budget)
    try:
        yield budget
    finally:
        _ACTIVE_BUDGET.reset(token)


def spend_work(units: float) -> None:
    """Run a checkpoint and add `units` to the active budget. Raise `InputError` above its limit."""
    checkpoint()
    if budget := _ACTIVE_BUDGET.get():
        budget.spent += units
        if budget.spent > budget.limit:
            raise InputError(
                "Recognition exceeds the work limit, which allows about 500 separate digits. "
                "Crop the input to fewer digits, or use plain paper without a grid or a pattern."
            )
