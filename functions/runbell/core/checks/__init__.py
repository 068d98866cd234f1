"""Checks that something happened in time: `heartbeat`, `expect_within` and monitors."""
