"""`ferrule skills`."""

import argparse
import json
import os
import sys
from collections.abc import Callable

from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule_skills._discovery import USER_DIRECTORY, Found, discover

_USUAL_DIRECTORIES = (".agents/skills", USER_DIRECTORY)


def skills(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """List the Agent Skills in directories, or validate them.

    `validate` holds them to the standard, which is stricter than loading is, and exits with 1 if one falls short.
    """
    parser.usage = "%(prog)s [list | validate] [DIR ...] [--json]"
    usual = " and ".join(_USUAL_DIRECTORIES)
    parser.add_argument("words", nargs="*", metavar="DIR", help=f"a skill, or a directory of them (default: {usual})")
    parser.add_argument("--json", action="store_true", help="print the skills and all problems as JSON")
    return _handle


def _handle(args: argparse.Namespace) -> int:
    action, *given = args.words if args.words[:1] in (["list"], ["validate"]) else ["list", *args.words]
    directories = given or [each for each in _USUAL_DIRECTORIES if os.path.isdir(os.path.expanduser(each))]
    if not directories:
        raise ConfigurationError(f"There is no {' or '.join(_USUAL_DIRECTORIES)}: name a directory of skills.")
    found = discover(directories)
    if args.json:
        _print_json(found)
    elif action == "validate":
        _print_problems(found)
    else:
        _print_list(found)
    return int(action == "validate" and bool(found.skipped or any(each.problems for each in found.skills.values())))


def _print_list(found: Found) -> None:
    for skill in found.skills.values():
        note = "" if skill.is_for_model else "  (not offered: disable-model-invocation)"
        print(printable(f"{skill.name}  {skill.directory}{note}\n    {skill.description}"))
    for path, reason in found.skipped.items():
        print(printable(f"Skipped {path}: {reason}."), file=sys.stderr)


def _print_problems(found: Found) -> None:
    for skill in found.skills.values():
        for problem in skill.problems or ["valid"]:
            print(printable(f"{skill.directory}: {problem}."))
    for path, reason in found.skipped.items():
        print(printable(f"{path}: not loaded: {reason}."))


def _print_json(found: Found) -> None:
    loaded = [
        {"name": each.name, "description": each.description, "path": str(each.directory), "problems": each.problems}
        for each in found.skills.values()
    ]
    skipped = [{"path": str(path), "reason": reason} for path, reason in found.skipped.items()]
    print(json.dumps({"skills": loaded, "skipped": skipped}, indent=2))
