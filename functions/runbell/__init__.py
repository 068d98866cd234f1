"""What job code imports. It loads in every Lambda, so it uses the standard library only."""

from importlib import import_module
from typing import TYPE_CHECKING

from runbell.errors import BudgetExceeded, Fail, Retry

if TYPE_CHECKING:
    from runbell.poll import Poll
    from runbell.run import Answer, Event, Outcome, Run
else:

    def __getattr__(name: str) -> object:
        """Ingest's cold start would otherwise pay for these."""
        if name not in __all__:
            raise AttributeError(f"module 'runbell' has no attribute {name!r}")
        return getattr(import_module("runbell.poll" if name == "Poll" else "runbell.run"), name)


__all__ = ["Answer", "BudgetExceeded", "Event", "Fail", "Outcome", "Poll", "Retry", "Run"]
