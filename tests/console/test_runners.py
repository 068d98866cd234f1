"""A runner, its run's log while that goes on, and a copy of the app that is out of date."""

import pytest
from playwright.sync_api import expect

from tests.console.auditing import AUDIT

pytestmark = pytest.mark.browser
