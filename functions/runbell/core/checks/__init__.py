"""Checks that something happened in time: `heartbeat`, `expect_within`, monitors and pools."""
