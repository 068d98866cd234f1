"""Reads runbell.yaml into compiled definitions. Start with `loader`."""
