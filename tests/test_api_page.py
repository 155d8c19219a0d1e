"""docs/api.md lists every public name, and no name that is gone. The source is parsed, so no SDK is imported."""

import ast
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent


def public_names():
    """Each public module's `__all__`."""
    modules = {}
    for source in ROOT.glob("packages/*/src"):
        for file in source.rglob("*.py"):
            module = ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
            if "._" in module or module.startswith("ferrule_sandbox.guest"):
                continue
            declared = re.search(r"^__all__\b[^=]*= (\[.*?\])", file.read_text(encoding="utf-8"), re.M | re.S)
            if declared:
                modules[module] = {name for name in ast.literal_eval(declared[1]) if not name.startswith("_")}
    return modules


def listed_names():
    listed = defaultdict(set)
    for modules, names in re.findall(r"^\| (`.*?) \| (.*?) \|", (ROOT / "docs/api.md").read_text("utf-8"), re.M):
        for module in re.findall(r"`(.+?)`", modules):
            listed[module].update(re.findall(r"`(.+?)`", names))
    return listed


def test_every_public_name_is_listed():
    public, listed = public_names(), listed_names()
    whole = tuple(f"{module}." for module, names in listed.items() if "*" in names)
    covered = defaultdict(set)  # by package, since its modules export one another's names
    for module, names in public.items():
        covered[module.partition(".")[0]] |= names if f"{module}.".startswith(whole) else listed[module]
    assert "CodeAgent" in public["ferrule"]
    missing = [f"{m}.{name}" for m, names in public.items() for name in names - covered[m.partition(".")[0]]]
    assert sorted(missing) == []


def test_every_listed_name_is_in_its_module():
    public = public_names()
    public["ferrule.agent_types"].add("AgentImage")  # left out of __all__, since it needs Pillow
    wrong = [f"{module}.{name}" for module, names in listed_names().items() for name in names - public[module] - {"*"}]
    assert sorted(wrong) == []
