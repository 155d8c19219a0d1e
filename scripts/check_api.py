"""Fail if any package has broken the public API of the last release.

Usage: python scripts/check_api.py [CHECKOUT]
"""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import griffe
from griffe import BreakageKind

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "d3e252a"
PRIVATE = ("ferrule_sandbox.guest",)
HOOKS = "ferrule.hookspecs"
# Each is explained under "Changed defaults" in docs/compatibility.md.
CHANGED_DEFAULTS = {("LocalPythonExecutor", "memory_mb"), ("InferenceClientModel", "model_id")}


def export_release(directory: Path) -> None:
    archive = subprocess.check_output(["git", "archive", RELEASE, "packages"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")


def load(checkout: Path) -> dict[str, griffe.Module]:
    """One loader holds all packages, so that a name is followed to whichever of them defines it."""
    loader = griffe.GriffeLoader(search_paths=sorted(checkout.glob("packages/*/src")), allow_inspection=False)
    for package in checkout.glob("packages/*/src/*/__init__.py"):
        loader.load(package.parent.name, try_relative_path=False)
    modules = loader.modules_collection
    for package in modules.members.values():
        _follow_renames(package)
    loader.resolve_aliases(external=False)
    for hook in modules[HOOKS].functions.values():  # plugins implement these, though nobody imports them
        hook.public = not hook.is_alias
    for path in PRIVATE:
        modules[path].public = False
    return dict(modules.members)


def _follow_renames(module: griffe.Module) -> None:
    """`Old = New` is compared as the class or the function that it stands for."""
    for name, member in list(module.members.items()):
        if isinstance(member, griffe.Module):
            _follow_renames(member)
        elif isinstance(member, griffe.Attribute) and str(member.value) in module.members:
            module.set_member(name, griffe.Alias(name, f"{module.path}.{member.value}", parent=module))


def is_break(change: griffe.Breakage) -> bool:
    if change.kind is BreakageKind.ATTRIBUTE_CHANGED_VALUE:
        return False  # griffe compares the source of the assignment, which no caller can see
    if change.kind is BreakageKind.PARAMETER_CHANGED_DEFAULT:
        return (change.obj.parent.name, change.old_value.name) not in CHANGED_DEFAULTS
    if change.kind is BreakageKind.CLASS_REMOVED_BASE:  # griffe also counts a base that has only moved
        return str(change.old_value[0]) not in {
            str(base) for each in (change.obj, *change.obj.mro()) for base in each.bases
        }
    if change.obj.path.startswith(HOOKS):  # an implementation names the arguments that it wants, in any order
        return change.kind in (BreakageKind.OBJECT_REMOVED, BreakageKind.PARAMETER_REMOVED)
    return True


def breaks(released: Path, checkout: Path) -> Iterator[str]:
    present = load(checkout)
    for name, module in sorted(load(released).items()):
        if name not in present:
            yield f"{name}: The package was removed"
            continue
        for change in filter(is_break, griffe.find_breaking_changes(module, present[name])):
            yield f"{change.obj.path}: {change.kind.value}{_parameter(change)}"


def _parameter(change: griffe.Breakage) -> str:
    parameters = [each for each in (change.old_value, change.new_value) if isinstance(each, griffe.Parameter)]
    return f" ({parameters[0].name})" if parameters else ""


def main(checkout: str | Path = ROOT) -> None:
    with tempfile.TemporaryDirectory() as released:
        export_release(Path(released))
        found = sorted(set(breaks(Path(released), Path(checkout))))
    if found:
        sys.exit("\n".join([*found, f"These break programs written for {RELEASE}: see docs/compatibility.md."]))
    print(f"No package breaks the public API of {RELEASE}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
