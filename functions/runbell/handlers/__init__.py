"""One module for each Lambda function: read AWS's event, call the core, reply."""

from typing import Any

Payload = dict[str, Any]
"""The JSON that Lambda hands to a function, or takes back from it."""
