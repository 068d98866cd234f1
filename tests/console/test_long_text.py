"""Long text is laid out only where it is in view, and is still there whole."""

import json

import pytest

pytestmark = pytest.mark.browser

_LAID_OUT = """(pre) => [...pre.children].map((piece) => {
  const probe = piece.appendChild(document.createElement("span"));
  const isShown = probe.checkVisibility({ contentVisibilityAuto: true });
  probe.remove();
  return isShown;
})"""


def test_a_long_event_can_be_scrolled_to_its_end_and_copied_exactly(shop, visit):
    data = {"lines": [f"line {n}" for n in range(3000)], "id": 2**63 + 1}
    page = visit(f"#/runs/{shop.run('follow-ups', data, 'succeeded')['id']}")
    text = page.get_by_role("group", name="Event data")
    text.scroll_into_view_if_needed()
    shop.until(lambda: text.evaluate(_LAID_OUT)[0])
    assert not text.evaluate(_LAID_OUT)[-1]
    text.evaluate("(pre) => (pre.scrollTop = pre.scrollHeight)")
    shop.until(lambda: text.evaluate(_LAID_OUT)[-1])
    text.select_text()
    assert page.evaluate("getSelection().toString()").rstrip("\n") == json.dumps(data, indent=2)
