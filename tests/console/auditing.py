from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect


def audit(page):
    """The page passes axe, and fits the screen."""
    page.get_by_role("heading", level=1).wait_for()
    expect(page.locator(".loading")).to_have_count(0)
    found = Axe().run(page)
    assert found.violations_count == 0, f"{page.url}\n{found.generate_report()}"
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], page.url
