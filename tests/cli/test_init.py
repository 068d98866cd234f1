"""What `runbell init` makes, in a new folder and in a SAM project, and upgrading it."""

import subprocess
import sys
import tomllib

import pytest

from runbell.project import app

SHOP = {
    "template.yaml": "Transform: AWS::Serverless-2016-10-31\r\nResources: {}\r\n",
    "samconfig.toml": "version = 0.1\n",
    "README.md": "# Shop\n",
    "Makefile": "all:\n",
    ".gitignore": "build\n",
    "tests/test_shop.py": "def test_shop(): assert 1\n",
}


def contents(folder):
    return {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop/tests").mkdir(parents=True)
    monkeypatch.chdir(folder := tmp_path / "shop")
    for name, text in SHOP.items():
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.mark.faults
def test_a_new_app_has_pytest_and_tests_that_pass_until_its_job_breaks(runbell, tmp_path):
    def tested():
        command = [sys.executable, "-m", "pytest", "-q"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    runbell("init app")
    folder = tmp_path / "app"
    assert "pytest" in tomllib.loads((folder / "pyproject.toml").read_text())["dependency-groups"]["dev"]
    assert ".venv/bin/pytest" in (folder / "Makefile").read_text()
    assert "2 passed" in tested()
    (folder / "jobs.py").write_text("def greet(run): return 'hello'\n")
    assert "2 failed" in tested()


def test_in_a_sam_project_the_app_gets_a_folder_and_no_file_changes(runbell, shop):
    before = contents(shop)
    said = runbell("init .").out
    assert "Location: automation/template.yaml" in said and "cd automation" in said
    assert {name: text for name, text in contents(shop).items() if "automation/" not in name} == before
    stages = tomllib.loads((shop / "automation/samconfig.toml").read_text())
    names = [stages[each]["global"]["parameters"]["stack_name"] for each in ("staging", "production")]
    assert names == ["runbell-shop-staging", "runbell-shop-production"]
    assert "automation/runbell.yaml is valid" in runbell("validate").out
    assert "already" in runbell("upgrade").out
    assert (shop / "template.yaml").read_bytes() == before["template.yaml"]
    assert "automation already has" in runbell("init .", code=1).err
    assert "already has" in runbell("init automation", code=1).err


@pytest.mark.faults
def test_the_project_s_own_tests_still_run_where_runbell_is_not_installed(runbell, shop):
    runbell("init .")
    code = "import sys, pytest; sys.modules['runbell'] = None; sys.exit(pytest.main(['-q']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.parametrize(
    ("name", "cause"), [("automation/x.py", "already has x.py"), ("automation", "a file")]
)
def test_a_project_s_own_automation_is_left_alone(runbell, shop, name, cause):
    (shop / name).parent.mkdir(exist_ok=True)
    (shop / name).write_text("mine")
    before = contents(shop)
    assert cause in runbell("init .", code=1).err
    assert contents(shop) == before


def test_an_app_from_before_it_had_tests_is_upgraded_and_keeps_its_own_files(runbell, tmp_path):
    old = "Resources: {}\n"
    stamped = f"# Written by runbell 0.1.0 (sha256 {app._digest(old)}). Do not edit.\n{old}"
    own = {"Makefile": "include runbell.mk\n", "samconfig.toml": "version = 0.1\n"}
    pyproject = {"pyproject.toml": 'dependencies = ["runbell @ file:///old"]\n'}
    for name, text in ({"template.yaml": stamped, "runbell.mk": stamped} | own | pyproject).items():
        (tmp_path / name).write_text(text)
    replaced = runbell("upgrade --json --source file:///new").json()["replaced"]
    assert replaced == ["template.yaml", "runbell.mk", "runbell.schema.json", "pyproject.toml"]
    assert {name: (tmp_path / name).read_text() for name in own} == own
