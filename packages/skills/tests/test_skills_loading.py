import json
import os

import pytest

from ferrule.errors import ConfigurationError
from ferrule_cli import main
from ferrule_skills import Skills

CLEAN = "---\nname: notes\ndescription: Café notes.\n---\n# Steps\n\n---\n\nWrite.\n"


def with_fields(fields):
    return f"---\n{fields}\n---\nWrite."


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("---\n", "--- \n", 2),
        CLEAN.replace(": Café notes.", ": >\n  Café\n  notes."),
        CLEAN.replace(": Café", ":\tCafé"),
        CLEAN.replace(": ", ":\xa0"),
        CLEAN.replace("name: notes\n", ""),
        CLEAN.replace("name:", "argument-hint: [file] [format]\nname:"),
    ],
)
def test_a_file_reads_as_the_clean_one_does(write_skill, content):
    skill = Skills(write_skill("notes", content)).skills["notes"]
    assert (skill.description, skill.instructions) == ("Café notes.", "# Steps\n\n---\n\nWrite.")


@pytest.mark.parametrize(
    "description",
    ["Use when: asked", 'Triggers: "a", C:\\b', "For this:\n  one: two", "Ends so:", "no", "1.10", "a --- b"],
)
def test_a_description_is_the_text_as_written(write_skill, description):
    skill = Skills(write_skill("a", with_fields(f"description: {description}\nname: a"))).skills["a"]
    assert skill.description == " ".join(description.split())


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("# Notes", "no frontmatter"),
        ("", "no frontmatter"),
        ("---\nname: bad\n", "not closed"),
        (with_fields("- a list"), "no fields"),
        (with_fields("name: bad"), "no description"),
        (with_fields("name: bad\ndescription: [a, b]"), "no description"),
        (with_fields("license: a: b\nname: bad\ndescription: 'open' ended"), "not valid YAML near line 4"),
        (with_fields("description: a\ndescription: b"), "given twice"),
        (with_fields("description: '\x1b[2J'"), "control character"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN + "a" * 256_000, "over 256,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_skill_is_named_and_skipped(write_skill, content, reason):
    write_skill("bad", content)
    with pytest.warns(UserWarning, match=f"bad.SKILL.md: .*{reason}"):
        assert list(Skills(write_skill("notes", CLEAN).parent).skills) == ["notes"]


def test_the_first_of_two_with_one_name_wins_and_a_link_is_no_second(write_skill):
    first, second = write_skill("z/notes", CLEAN), write_skill("a/notes", CLEAN)
    (second.parent / "link").symlink_to(first)
    (second.parent / "loop").symlink_to(second.parent)
    with pytest.warns(UserWarning, match="comes first") as warned:
        assert Skills(first / "SKILL.md", second.parent).skills["notes"].directory == first
    assert len(warned) == 1


def test_hidden_files_and_links_that_lead_out_are_not_part_of_a_skill(tally, tmp_path):
    (tmp_path / "canary").write_text("private")
    (tally / "out.md").symlink_to(tmp_path / "canary")
    (tally / "in.md").symlink_to(tally / "references/units.md")
    assert [name for name in Skills(tally).skills["tally"].files if "/" not in name] == ["SKILL.md", "in.md"]


def test_a_skill_may_opt_out(write_skill):
    assert Skills(write_skill("a", with_fields("description: A.\ndisable-model-invocation: true"))).skills == {}


def test_a_projects_skills_load_only_when_they_are_named(write_skill, tmp_path, monkeypatch):
    write_skill("home/.agents/skills/notes", CLEAN)
    write_skill("project/.agents/skills/other", with_fields("description: Other."))
    monkeypatch.chdir(tmp_path / "skills/project")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Skills().skills == {}
    monkeypatch.setenv("HOME", str(tmp_path / "skills/home"))
    assert (list(Skills().skills), list(Skills(".agents/skills").skills)) == (["notes"], ["other"])


def test_directories_without_skills(tmp_path):
    for wrong in (tmp_path / "gone", "", [tmp_path]):
        with pytest.raises(ConfigurationError, match="directory"):
            Skills(wrong)
    with pytest.warns(UserWarning, match="there is no SKILL.md"):
        Skills(tmp_path)


@pytest.mark.parametrize(
    ("name", "fields", "problem"),
    [
        ("a", "license: MIT\nallowed-tools: Read Bash(git:*)\nmetadata:\n  version: 1.0", None),
        ("技能", "", None),
        ("cafe\u0301", "", None),
        ("Notes", "", "lowercase"),
        ("a--b", "", "single hyphens"),
        ("-a", "", "single hyphens"),
        ("a_b", "", "single hyphens"),
        ("a" * 65, "", "shorten it to 64"),
        ("a", f"compatibility: {'b' * 501}", "shorten it to 500"),
        ("a", "licence: MIT", "did you mean 'license'"),
        ("a", "metadata: [a]", "map names to text"),
        ("a", "compatibility: Needs: git", "put it in quotes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_validate_holds_a_skill_to_the_standard(write_skill, capsys, name, fields, problem):
    directory = write_skill(name, with_fields(f"name: {name}\ndescription: A.\n{fields}"))
    assert main(["skills", "validate", str(directory)]) == (1 if problem else 0)
    assert (problem or ": valid.") in capsys.readouterr().out


def test_the_command_lists_what_loads_and_names_what_does_not(write_skill, capsys):
    write_skill("bad", "# Notes")
    root = write_skill("other", with_fields('name: notes\ndescription: "Clears \\e[2J"')).parent
    assert main(["skills", str(root)]) == 0
    out, err = capsys.readouterr()
    assert (out, f"bad{os.sep}SKILL.md" in err) == (f"notes  {root / 'other'}\n    Clears \\x1b[2J\n", True)
    assert main(["skills", "validate", str(root), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["skills"][0]["problems"], len(report["skipped"])) == (
        ["name must be that of its directory, other"],
        1,
    )
