"""On a stack's PYTHONPATH, this shortens the lease that it gives runners."""

import os

from runbell.core.runs import claims

claims.LEASE = int(float(os.environ["LEASE"]) * 1000)
