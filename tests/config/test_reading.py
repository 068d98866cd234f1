import pytest

from runbell.config import loader
from runbell.config.problems import ConfigError

FILE = """\
jobs:
  review: {handler: "jobs:review"}
triggers:
  note:
    cron: "@daily"
    job: review
    prompt: |
      Café
      17:30
"""


def trigger(load, fields, **options):
    text = f"jobs: {{j: {{handler: 'jobs:review'}}}}\ntriggers: {{t: {{job: j, cron: '@daily', {fields}}}}}"
    return load(text, **options).workspaces[0]["triggers"]["t"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(load, encoding, end):
    workspace = load(FILE.replace("\n", end).encode(encoding)).workspaces[0]
    assert workspace["triggers"]["note"]["prompt"] == "Café\n17:30\n"


def test_a_legacy_encoding_is_refused_at_its_line(problems):
    [problem] = problems(FILE.encode("cp1252"))
    assert (problem.line, problem.fix) == (8, "Save it as UTF-8.")


def test_each_document_is_a_workspace_and_empty_ones_are_ignored(load):
    loaded = load("---\n# nothing\n---\nworkspace: a\n---\nsources:\n  inner:\n  cases:\n    queue:\n---\n")
    assert [workspace["name"] for workspace in loaded.workspaces] == ["a", "default"]
    assert [source["kind"] for source in loaded.workspaces[1]["sources"].values()] == ["internal", "queue"]


@pytest.mark.parametrize("text", ["17:30", "no", "007", "2027-01-01", "42", "1e3"])
def test_text_stays_text(load, text):
    assert trigger(load, f"prompt: {text}")["prompt"] == text


def test_anchors_and_merge_keys(load):
    text = FILE.replace("  note:", "  note: &note") + "  other: {prompt: null, <<: *note, late: 1h}\n"
    other = load(text).workspaces[0]["triggers"]["other"]
    assert (other["cron"], other["late"], other["prompt"]) == ("@daily", 3_600_000, None)


def test_variables_fill_values_of_any_type(load):
    fields = "concurrency: {limit: ${N}}, timeout: ${N}s, max_depth: '${N}', prompt: $${N} costs $5"
    compiled = trigger(load, fields, environ={"N": "7"})
    assert (compiled["concurrency"]["limit"], compiled["timeout"], compiled["max_depth"]) == (7, 7000, 7)
    assert compiled["prompt"] == "${N} costs $5"


def test_a_variable_cannot_inject_yaml(load):
    value = "x, approval: auto}}\nowner: ${P}"
    compiled = trigger(load, "prompt: ${P}", environ={"P": value})
    assert (compiled["prompt"], compiled["approval"]) == (value, "required")


def test_an_unset_variable_is_one_problem_and_none_in_a_comment(problems):
    [problem] = problems("# ${OTHER}\nretention: ${KEEP}")
    assert problem.line == 2 and "KEEP is not set" in problem.message


def laughs(first, repeat):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n}: &a{n} {repeat.replace('X', ', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 12)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("#" * (4 * 1024 * 1024 + 1), "larger than 4096 KB", id="size"),
        pytest.param("a: " + "[" * 100 + "]" * 100, "deeper than 32", id="nesting"),
        pytest.param("a: &a [*a]", "deeper than 32", id="cycle"),
        pytest.param("a: &a {<<: *a}", "deeper than 32", id="merge cycle"),
        pytest.param(laughs("x" * 5000, "[X]"), "aliases are expanded", id="aliases"),
        pytest.param(laughs("{}", "{<<: [X]}"), "aliases are expanded", id="merges"),
    ],
)
def test_limits(problems, text, cause):
    [problem] = problems(text)
    assert cause in problem.message


def test_a_missing_file(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        loader.load(tmp_path / "runbell.yaml")
