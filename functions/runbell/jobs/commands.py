"""A `command` job's part of an order. The work is in `runtime.commands`, in the job's process."""

from runbell.config.compiled import JobDefinition
from runbell.runtime.protocol import CommandBrief


def brief(job: JobDefinition) -> CommandBrief:
    """From the definition alone, so that a runner can take it from its own copy of the app."""
    return {
        "arguments": job["command"] or [],
        "protocol": job["protocol"],
        "env": job["env"],
        "secret_env": job["secret_env"],
        "price": job["price"],
        "has_role": job["role"] is not None,
        "on_runner": job["runner"] is not None,
    }
