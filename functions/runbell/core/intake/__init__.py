"""How events come in, from webhooks, AWS, polls and emits, and are stored with their runs."""
