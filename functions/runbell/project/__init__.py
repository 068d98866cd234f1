"""An app as a project: starting it, building it and upgrading it."""
