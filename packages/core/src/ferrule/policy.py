"""Rules for every agent on a machine. They guard against mistakes, not against someone who controls the process."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from ferrule._util.checks import FieldRule, check_fields, is_list_of_text
from ferrule._util.modules import entry_points
from ferrule.errors import ConfigurationError, PolicyError
from ferrule.usage import Budget

__all__ = ["Policy", "SitePolicy", "site_policy"]

MAX_BYTES = 100_000
_NAMES: FieldRule = (is_list_of_text, "a list of names")
_RULES: dict[str, FieldRule] = {
    **dict.fromkeys(("plugins", "models", "executors", "tools", "required_plugins"), _NAMES),
    "require_confinement": (bool, "a boolean"),
    **dict.fromkeys(("executor_options", "budget"), (dict, "a mapping")),
}


@dataclass(frozen=True)
class Policy:
    """One policy. A list holds shell-style patterns, and None allows anything."""

    source: str
    plugins: list[str] | None = None
    models: list[str] | None = None
    executors: list[str] | None = None
    tools: list[str] | None = None
    required_plugins: list[str] | None = None
    require_confinement: bool = False
    executor_options: dict[str, Any] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)


class SitePolicy:
    """All the policies in force. Each must be met, so adding one can only tighten the rules."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        self.policies = list(policies)
        self.plugin_lists = tuple(tuple(each.plugins) for each in self.policies if each.plugins is not None)
        self.required_plugins = [name for each in self.policies for name in each.required_plugins or ()]
        self.budget = Budget()
        for each in self.policies:
            self.budget &= each.budget

    def check_tool(self, name: str) -> None:
        if name != "final_answer":
            self._check("tools", name, [name])

    def fixes(self, executor_option: str) -> bool:
        return any(executor_option in each.executor_options for each in self.policies)

    def workspace(self, directory: str | None) -> str | None:
        """The one to use. A policy that fixes which files code may reach allows only the one that it names."""
        for policy in self.policies:
            fixed = policy.executor_options
            allowed = fixed.get("workspace") and os.path.realpath(os.path.expanduser(fixed["workspace"]))
            if directory not in (None, allowed) and fixed.keys() & {"workspace", "read", "write", "folder", "files"}:
                raise PolicyError(
                    f"The site policy ({policy.source}) fixes which files code may reach: leave workspace out."
                )
            directory = allowed or directory
        return directory

    def check_model(self, model: Any, options: Mapping[str, Any] | None = None) -> None:
        """`options` are the further keywords of a request."""
        if any(each.models is not None for each in self.policies):
            for model_id in _model_ids(model, options or {}):
                spellings = [spelling for name in self._names_of(model) for spelling in (name, f"{name}:{model_id}")]
                self._check("models", f"{type(model).__name__}({model_id})", spellings)

    def executor_options(self, name: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options with those that are fixed added. `name` is None for an executor that was built elsewhere."""
        self._check("executors", name or "object passed as executor=", [name] if name else [])
        result = dict(options)
        for policy in self.policies:
            fixed = {option: value for option, value in policy.executor_options.items() if option != "workspace"}
            fixed |= {"require_confinement": True} if policy.require_confinement else {}
            if (fixed and name is None) or (policy.require_confinement and name == "inprocess"):
                raise PolicyError(
                    f"The site policy ({policy.source}) needs a confined executor, named by executor_type."
                )
            for option, value in fixed.items():
                if result.setdefault(option, value) != value:
                    raise PolicyError(f"The site policy ({policy.source}) fixes {option} at {value!r}: leave it out.")
        return result

    def _check(self, rule: str, subject: str, spellings: list[str]) -> None:
        for policy in self.policies:
            patterns = getattr(policy, rule)
            if patterns is not None and not any(fnmatchcase(each, p) for each in spellings for p in patterns):
                allowed = ", ".join(patterns) or "none"
                raise PolicyError(f"The site policy ({policy.source}) forbids {subject}. Allowed {rule}: {allowed}.")

    def _names_of(self, model: Any) -> Iterator[str]:
        """The registered names that a policy mentions and that this model could have been built by."""
        from ferrule.registry import Registry

        registry = Registry("model")
        mentioned = {pattern.partition(":")[0] for each in self.policies for pattern in each.models or ()}
        for name in registry:
            built_by_name = getattr(model, "registered_as", None) == name
            if any(fnmatchcase(name, p) for p in mentioned) and (built_by_name or registry[name] is type(model)):
                yield name


def _model_ids(model: Any, options: Mapping[str, Any]) -> Iterator[Any]:
    """Its own, and any that a parameter would put in its place."""
    yield getattr(model, "model_id", None)
    for parameters in (getattr(model, "kwargs", {}), options):
        for body in (parameters, parameters.get("extra_body") or {}):
            yield from (body[key] for key in ("model", "modelId") if key in body)


def site_policy() -> SitePolicy:
    """The policies of the machine, of this Python environment, of installed bundles, and in `FERRULE_POLICY`."""
    return _load(os.environ.get("FERRULE_POLICY"))


@cache
def _load(extra_file: str | None) -> SitePolicy:
    system = Path("C:/ProgramData" if sys.platform == "win32" else "/etc")
    sources: list[tuple[str, Any]] = []
    for path in (system / "ferrule/policy.yaml", Path(sys.prefix, "etc/ferrule/policy.yaml")):
        if _may_exist(path):
            sources.append((str(path), lambda path=path: path))
    sources += [(entry.distribution, entry.load) for entry in entry_points("ferrule.policy")]
    if extra_file:
        sources.append((extra_file, lambda: Path(extra_file)))
    policies = []
    for source, load in sources:
        try:
            policies.append(_parse(source, load()))
        except Exception as error:
            reason = " ".join(str(error).split())
            raise PolicyError(f"The site policy ({source}) cannot be read, so nothing will run: {reason}") from error
    return SitePolicy(policies)


def _may_exist(path: Path) -> bool:
    """A directory that cannot be searched may hide a policy."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _parse(source: str, content: Any) -> Policy:
    rules = content if isinstance(content, Mapping) else _read_yaml(Path(content))
    check_fields(rules, _RULES)
    return Policy(source, **{**rules, "budget": Budget(**rules.get("budget", {}))})


def _read_yaml(path: Path) -> Mapping[str, Any]:
    from ferrule.yaml_files import load_yaml

    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ConfigurationError(f"it is larger than {MAX_BYTES:,} bytes.")
    if not isinstance(rules := load_yaml(content), dict):
        raise ConfigurationError("it must be a mapping of rules, such as `executors: [local]`.")
    return rules
