import json
import tomllib
from types import SimpleNamespace

import pytest

from runbell.config import loader
from runbell.config.schema import json_schema
from runbell.project import app
from runbell.project.app import ProjectError, init, upgrade

SOURCE = "git+https://example.com/runbell@abc"


def requirements(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())
    extra, group = project["project"]["optional-dependencies"]["agent"], project["dependency-groups"]["dev"]
    return project["project"]["dependencies"] + extra + group


@pytest.fixture
def made(tmp_path):
    init(tmp_path / "My App", SOURCE)
    return tmp_path / "My App"


@pytest.fixture
def newer(made, tmp_path, monkeypatch):
    """The next release is installed."""
    (tmp_path / "next").mkdir()
    for name in ("template.yaml", "runbell.mk"):
        (tmp_path / "next" / name).write_text((app.SCAFFOLD / name).read_text() + "# newer\n")
    monkeypatch.setattr(app, "SCAFFOLD", tmp_path / "next")


def test_a_new_app_is_valid_and_points_editors_at_its_schema(made):
    loaded = loader.load(made / "runbell.yaml")
    assert (list(loaded.workspaces[0]["jobs"]), loaded.warnings) == (["greet"], [])
    schema = (made / "runbell.yaml").read_text().splitlines()[0].partition("$schema=")[2]
    assert json.loads((made / schema).read_text()) == json_schema()
    stages = tomllib.loads((made / "samconfig.toml").read_text())
    assert stages["default"]["global"]["parameters"]["stack_name"] == "runbell-my-app"
    for stage in ("staging", "production"):
        settings = stages[stage]["global"]["parameters"]
        assert settings["stack_name"] == f"runbell-my-app-{stage}"
        assert settings["parameter_overrides"] == [f"StageName={stage}"]
    assert requirements(made) == [f"runbell{extra} @ {SOURCE}" for extra in ("", "[agent]", "[dev]")] + [
        "pytest"
    ]


@pytest.mark.parametrize(
    ("recorded", "url"),
    [
        ({"url": "file:///a%20b/runbell.whl", "archive_info": {}}, "file:///a%20b/runbell.whl"),
        ({"url": "file:///src", "dir_info": {"editable": True}}, "file:///src"),
        (
            {"url": "file:///repo", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "x"},
            "git+file:///repo@abc#subdirectory=x",
        ),
    ],
)
def test_the_app_depends_on_where_runbell_came_from(tmp_path, monkeypatch, recorded, url):
    installed = SimpleNamespace(read_text=lambda name: json.dumps(recorded))
    monkeypatch.setattr(app, "distribution", lambda name: installed)
    init(tmp_path)
    assert requirements(tmp_path)[0] == f"runbell @ {url}"


def test_an_unknown_origin_is_refused_rather_than_named_bare(tmp_path, monkeypatch):
    monkeypatch.setattr(app, "distribution", lambda name: SimpleNamespace(read_text=lambda name: None))
    with pytest.raises(ProjectError, match="not installed from a path or URL"):
        init(tmp_path)
    assert not list(tmp_path.iterdir())


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "jobs.py").write_text("mine")
    with pytest.raises(ProjectError, match=r"already has jobs\.py"):
        init(tmp_path, SOURCE)
    with pytest.raises(ProjectError, match="is a file"):
        init(tmp_path / "jobs.py", SOURCE)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_upgrade_of_a_current_app_does_nothing(made):
    done = upgrade(made, SOURCE)
    assert (done.replaced, done.diffs) == ([], {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_upgrade_replaces_an_unedited_template_however_it_was_saved(made, newer, encoding):
    template = made / "template.yaml"
    template.write_text(template.read_text(), encoding=encoding, newline="\r\n")
    assert upgrade(made, SOURCE + "d").replaced == ["template.yaml", "runbell.mk", "pyproject.toml"]
    assert template.read_text().endswith("# newer\n")
    assert requirements(made)[2] == f"runbell[dev] @ {SOURCE}d"


def test_upgrade_shows_the_diff_of_an_edited_template_and_leaves_it(made, newer):
    template = made / "template.yaml"
    edited = template.read_text().replace("MemorySize: 512", "MemorySize: 513")
    template.write_text(edited)
    diff = upgrade(made, SOURCE).diffs["template.yaml"]
    assert "-    MemorySize: 513" in diff and "+# newer" in diff
    assert template.read_text() == edited
    assert upgrade(made, SOURCE, force=True).replaced == ["template.yaml"]


def test_upgrade_outside_an_app_says_so(tmp_path):
    with pytest.raises(ProjectError, match="not an app"):
        upgrade(tmp_path)
