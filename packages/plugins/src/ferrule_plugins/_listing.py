"""What is installed, what is wrong with it, and which policies are in force."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from ferrule.policy import Policy, site_policy
from ferrule.registry import InstalledPlugin, installed_plugins

Survey = dict[str, list[dict[str, Any]]]


def survey() -> Survey:
    """JSON values. No factory is imported to make them."""
    plugins = installed_plugins()
    return {
        "plugins": [_describe(plugin) for plugin in plugins],
        "conflicts": _conflicts(plugins),
        "policies": [{"source": policy.source, "rules": _rules(policy)} for policy in site_policy().policies],
    }


def as_text(found: Survey) -> str:
    lines = []
    for title, plugins in groupby(found["plugins"], lambda plugin: f"{plugin['distribution']} {plugin['version']}"):
        lines += [title, *dict.fromkeys(f"  {line}" for plugin in plugins for line in _details(plugin))]
    for conflict in found["conflicts"]:
        rivals = " and ".join(conflict["distributions"])
        lines.append(f"\nConflict: the {conflict['kind']} {conflict['name']!r} is offered by {rivals}.")
    for policy in found["policies"]:
        lines.append(f"\nSite policy ({policy['source']})")
        lines += [f"  {rule}: {_as_words(value)}" for rule, value in policy["rules"].items()]
    return "\n".join(lines)


def _describe(plugin: InstalledPlugin) -> dict[str, Any]:
    return {
        "name": plugin.name,
        "distribution": plugin.distribution,
        "version": plugin.version,
        "allowed": plugin.allowed,
        "error": plugin.error,
        "offers": {kind: sorted(names) for kind, names in plugin.offers.items() if names and kind != "plugin"},
        "hooks": plugin.hooks,
    }


def _details(plugin: dict[str, Any]) -> Iterator[str]:
    if not plugin["allowed"]:
        yield "left out by FERRULE_PLUGINS or the site policy"
    elif plugin["error"]:
        yield f"broken: {' '.join(plugin['error'].split())}"
    elif not plugin["offers"] and not plugin["hooks"]:
        yield "offers nothing: mark its hooks with @ferrule.hookimpl"
    for kind, names in plugin["offers"].items():
        yield f"{kind}s: {', '.join(names)}"
    if plugin["hooks"]:
        yield f"hooks, as the plugin {plugin['name']!r}: {', '.join(plugin['hooks'])}"


def _conflicts(plugins: list[InstalledPlugin]) -> list[dict[str, Any]]:
    owners = defaultdict(list)
    for plugin in plugins:
        for kind, names in plugin.offers.items():
            for name in names:
                owners[kind, name].append(plugin.distribution)
    return [
        {"kind": kind, "name": name, "distributions": distributions}
        for (kind, name), distributions in owners.items()
        if len(distributions) > 1
    ]


def _rules(policy: Policy) -> dict[str, Any]:
    """Those that it sets. The options for executors are only named, since `env` may hold a key."""
    rules = asdict(policy)
    del rules["source"]
    rules["budget"] = {name: limit for name, limit in rules["budget"].items() if limit is not None}
    rules["executor_options"] = sorted(policy.executor_options) or None
    return {rule: value for rule, value in rules.items() if value or value == []}


def _as_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {limit:,}" for name, limit in value.items())
    return "yes" if value is True else ", ".join(value) or "none"
