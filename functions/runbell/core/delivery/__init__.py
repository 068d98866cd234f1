"""Proposals, their approval, and their signed delivery to endpoints."""
