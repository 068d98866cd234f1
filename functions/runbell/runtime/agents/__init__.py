"""Agent jobs, on pydantic-ai: its loop, with each model call and each tool call a metered step."""
