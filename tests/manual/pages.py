"""Takes the examples of a page of the manual."""

import re
from pathlib import Path


def example(page, heading, language):
    """The first block of that language after the heading."""
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    return re.search(rf"^#+ {re.escape(heading)}\n.*?^```{language}\n(.*?)^```", text, re.S | re.M)[1]
