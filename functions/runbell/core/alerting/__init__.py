"""Alerts, the watches that open them, and their messages."""
