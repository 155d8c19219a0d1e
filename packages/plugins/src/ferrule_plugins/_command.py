"""The arguments of `ferrule plugins`."""

import argparse
import json
import shlex
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from ferrule.registry import install_hint
from ferrule.utils import printable
from ferrule_plugins._listing import as_text, survey
from ferrule_plugins._scaffold import KINDS, install_steps, write_package


def plugins(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """List the installed plugins, or start a new one."""
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    actions = parser.add_subparsers(dest="action", metavar="[new]")
    summary = "write a package that installs and passes its conformance suite"
    new = actions.add_parser("new", help=summary, prog=f"{parser.prog} new")
    new.add_argument("name", metavar="NAME", help="the name of the package, and of what it offers")
    new.add_argument("--kind", choices=KINDS, default="tools", help="what it offers (default: tools)")
    new.add_argument("--folder", metavar="DIR", type=Path, help="where to write it (default: ./NAME)")
    return lambda args: _new(args) if args.action else _list(args)


def _list(args: argparse.Namespace) -> int:
    found = survey()
    print(json.dumps(found, indent=2) if args.json else printable(as_text(found)))
    return 0


def _new(args: argparse.Namespace) -> int:
    folder = (args.folder or Path(args.name)).expanduser()
    written = write_package(args.name, args.kind, folder)
    steps = [f"cd {shlex.quote(str(folder))}", *install_steps(KINDS[args.kind]), "pytest"]
    first = [] if find_spec("ferrule_conformance") else [f"For its tests, {install_hint('testing')}.", ""]
    lines = ["Wrote:", *(f"  {path}" for path in written), "", *first, "Next:", *(f"  {step}" for step in steps)]
    print(printable("\n".join(lines)))
    return 0
