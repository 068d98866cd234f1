"""Writes definitions: those of runbell.yaml, and the triggers that are made through the API."""
