"""Checks what is installed and chosen: the plugins, the model and the store."""

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from ferrule.agents import ToolCallingAgent
from ferrule.registry import Registry
from ferrule.stores import open_store
from ferrule_cli import agent_settings, describe_agent, store_url
from ferrule_config import build_agent
from ferrule_plugins._doctor.finding import Finding
from ferrule_plugins._listing import survey
from ferrule_providers import ApiModel

_VARIABLE = re.compile(r"\b[A-Z]+(?:_[A-Z]+)+\b")
_SQLITE = "sqlite:///"
_SHOWN = ("api", "action_format", "temperature", "max_tokens")


def check_plugins() -> Iterator[Finding]:
    found = survey()
    working = (plugin for plugin in found["plugins"] if plugin["allowed"] and not plugin["error"])
    names = dict.fromkeys(f"{plugin['distribution']} {plugin['version']}" for plugin in working)
    yield Finding("ok", f"Loaded: {', '.join(names)}.")
    for plugin in found["plugins"]:
        name = plugin["distribution"]
        if not plugin["allowed"]:
            yield Finding("note", f"{name} is left out by FERRULE_PLUGINS or the site policy.")
        elif plugin["error"]:
            yield Finding("problem", f"{name} is broken: {plugin['error']}", "Upgrade it, or uninstall it.")
    for conflict in found["conflicts"]:
        text = f"The {conflict['kind']} {conflict['name']!r} is offered by {' and '.join(conflict['distributions'])}."
        yield Finding("problem", text, "Uninstall one, or choose with FERRULE_PLUGINS.")
    for policy in found["policies"]:
        yield Finding("note", f"The site policy in {policy['source']} is in force. `ferrule plugins` lists its rules.")


def check_model(args: argparse.Namespace) -> Iterator[Finding]:
    settings = agent_settings(args) | {"action_type": "tool_calling", "no_store": True}
    entry = describe_agent(settings, ignore=("executor", "managed_agents", "plugins", "tools")).get("model")
    if entry is None:
        yield Finding("note", "This agent has no model of its own.")
        return
    factory = Registry("model").resolve(entry["name"].partition(":")[0])
    if not (isinstance(factory, type) and issubclass(factory, ApiModel)):  # building it may download and load weights
        yield Finding("note", f"The adapter for {entry['name']} is installed. The model was not loaded.")
        return
    with build_agent({"type": "tool_calling", "model": entry}) as agent:
        model = cast(ApiModel, cast(ToolCallingAgent, agent).model)
        known = model.to_dict() | {"api": model.api, "action_format": model.action_format}
        shown = ", ".join(f"{name}={known[name]}" for name in _SHOWN if known.get(name) is not None)
        server = f" at {urlsplit(model.endpoint).netloc.rpartition('@')[2]}" if model.endpoint else ""
        yield Finding("ok", f"{entry['name']}{server}, with {shown}.")
        for name in _VARIABLE.findall(model.key_advice):
            yield Finding("note", f"{name} is {'set' if os.environ.get(name) else 'not set'}.")
        yield Finding("note", f"No request was sent. If the first one is refused, {model.key_advice}.")


def check_store(args: argparse.Namespace) -> Iterator[Finding]:
    url = store_url(args)
    with closing(open_store(url)) as store:
        runs = len(store.runs())
    if url.startswith(_SQLITE):  # which is made only by the first run, and can be read where it cannot be written
        path = Path(os.path.realpath(os.path.expanduser(url.removeprefix(_SQLITE))))
        if obstacle := _unwritable_part(path):
            text = f"No run can be stored in {url}, since {obstacle} cannot be written."
            yield Finding("problem", text, "Change its rights, or name another file in --store or FERRULE_STORE.")
            return
        if not path.exists():
            yield Finding("note", f"{url} does not exist yet. The first run will create it.")
            return
    yield Finding("ok", f"{url} opens, and holds {runs:,} run{'' if runs == 1 else 's'}.")


def _unwritable_part(database: Path) -> Path | None:
    """SQLite also writes beside the file."""
    directory = next(filter(os.path.exists, database.parents))
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        return directory
    return database if database.exists() and not os.access(database, os.W_OK) else None
