"""A `command` job, in the job's own process. Its supervisor ends all that it started, and clears up."""
