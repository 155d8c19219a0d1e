"""Set the version of every package, and of every requirement on one.

Usage: python scripts/set_version.py VERSION      such as 1.4.0 or 1.4.0rc1
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Only the normal form, since a wheel's name and the release's tag must spell it the same.
NUMBER = r"(?:0|[1-9][0-9]*)"
VERSION = rf"{NUMBER}\.{NUMBER}\.{NUMBER}(?:(?:a|b|rc){NUMBER})?"

OWN = r'^(?:version|__version__) = "'
REQUIRED = r'"ferrule(?:-[\w-]+)?(?:\[[\w,]+\])?[~=]='
# What comes before the version, in which files.
PLACES = {
    "pyproject.toml": OWN,
    "packages/*/pyproject.toml": f"{OWN}|{REQUIRED}",
    "packages/core/src/ferrule/__init__.py": OWN,
    "examples/*/pyproject.toml": REQUIRED,
    "docs/*.md": REQUIRED,
}


def main(version: str) -> None:
    if not re.fullmatch(VERSION, version):
        sys.exit(f"{version!r} is not a version: write it as 1.4.0 or 1.4.0rc1.")
    changed = 0
    for files, before in PLACES.items():
        for file in ROOT.glob(files):
            old = file.read_bytes().decode()  # text mode would change the line endings
            new = re.sub(rf"({before})[0-9][\w.]*", rf"\g<1>{version}", old, flags=re.MULTILINE)
            if new != old:
                file.write_bytes(new.encode())
                changed += 1
    print(f"The version is {version}. Files changed: {changed}.")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
