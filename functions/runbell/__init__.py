"""What job code imports. It loads in every Lambda, so it uses the standard library only."""

from runbell.errors import BudgetExceeded, Fail, Retry
from runbell.poll import Poll
from runbell.run import Answer, Event, Outcome, Run

__all__ = ["Answer", "BudgetExceeded", "Event", "Fail", "Outcome", "Poll", "Retry", "Run"]
