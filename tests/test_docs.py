"""The manual's examples are checked here, so that they stay true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from runbell.config import loader

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    found = [(page, text) for page in PAGES for text in pattern.findall(page.read_text())]
    return [pytest.param(text, id=f"{page.stem}-{n}") for n, (page, text) in enumerate(found)]


@pytest.mark.parametrize("text", blocks("yaml"))
def test_each_runbell_yaml_is_valid(text, tmp_path):
    for module, function in re.findall(r"""["' ](\w+):([A-Za-z_]+)["',\]}\s]""", text):
        with (tmp_path / f"{module}.py").open("a") as code:
            code.write(f"def {function}(run): ...\n")
    for spec in re.findall(r"spec: ([\w./-]+)", text):
        (tmp_path / spec).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / spec).write_text("Done when it is.")
    for folder in re.findall(r"examples: ([\w./-]+)", text):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / "runbell.yaml").write_text(text)
    assert loader.load(tmp_path / "runbell.yaml").warnings == []


@pytest.mark.parametrize("text", blocks("python"))
def test_each_python_example_compiles(text):
    assert compile(text, "example", "exec").co_code


def test_the_example_test_passes(tmp_path):
    page = (ROOT / "docs/testing.md").read_text()
    (tmp_path / "runbell.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.S):
        (tmp_path / name).write_text(code)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout


def test_the_example_command_works(app, tmp_path):
    page = (ROOT / "docs/commands.md").read_text()
    (tmp_path / "count.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    h = app(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    h.send("orders", "placed", {"items": ["tea", "milk"]})
    h.drain()
    assert [run["result"] for run in h.runs()] == [2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
