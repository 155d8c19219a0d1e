import pytest

FILES = {
    "SKILL.md": "---\nname: tally\ndescription: Adds up numbers.\n---\nAlways round to whole crates.\n",
    "references/units.md": "A crate holds 12.",
    "lib/maths.py": "def total(words):\n    return sum(map(int, words))\n",
    "scripts/add.py": (
        "import sys\nfrom lib.maths import total\n"
        "print(total(sys.argv[1:]))\nopen('sum.txt', 'w').write(str(total(sys.argv[1:])))\n"
    ),
    "scripts/hello": '#!/bin/sh\necho "hello $1"\n',
    "assets/large.bin": "0123456789" * 250_000,
    ".env": "KEY=1",
}


@pytest.fixture
def write_skill(tmp_path):
    def write(name, content):
        (directory := tmp_path / "skills" / name).mkdir(parents=True, exist_ok=True)
        (directory / "SKILL.md").write_bytes(content if isinstance(content, bytes) else content.encode())
        return directory

    return write


@pytest.fixture
def tally(tmp_path, monkeypatch):
    """A skill with files of each kind. The current directory is an empty one beside it."""
    for name, text in FILES.items():
        (path := tmp_path / "skills/tally" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "skills/tally/scripts/hello").chmod(0o755)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "skills/tally"
