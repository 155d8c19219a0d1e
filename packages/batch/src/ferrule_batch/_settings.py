"""What must stay the same for all the rows of one results file, and the file beside it that spells that out."""

import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ferrule.agents import CodeAgent, ToolCallingAgent
from ferrule.usage import Budget
from ferrule.utils import truncate_content, without_secrets
from ferrule_batch._files import replacing
from ferrule_batch._judge import Judge
from ferrule_batch._scoring import Scoring
from ferrule_batch._values import digest
from ferrule_batch._watcher import Watcher
from ferrule_cli import sandboxed_agents

Settings = dict[str, Any]

_OF_AN_AGENT = (
    *("instructions", "max_steps", "planning_interval", "context_tokens", "context_strategy", "budget", "review_code"),
    *("workspace", "additional_authorized_imports", "max_print_outputs_length", "plugins"),
    *("final_answer_checks", "provide_run_summary", "limit", "on_limit", "on_error", "default", "samples", "key"),
)
_OF_A_SANDBOX = ("executor_type", "executor_kwargs")
# These may well change between two calls, and change no answer.
_INCIDENTAL = {"requests_per_minute", "retry", "timeout", "folder", "env", "client_kwargs"}


def settings_of(agent: Any, scoring: Scoring) -> Settings:
    """A flat mapping of JSON values, with no key or password."""
    judge = scoring.function if isinstance(scoring.function, Judge) else None
    of_judge = {"judge": _of_model(judge.model), "judge_prompt": digest(judge.instructions)} if judge else {}
    return _flat({**_of_agent(agent, sandboxed_agents(agent)), "scorer": scoring.name, **of_judge})


def save_settings(results: Path, settings: Settings) -> None:
    with replacing(_beside(results)) as file:
        file.write(json.dumps(settings, indent=1).encode() + b"\n")


def saved_settings(results: Path) -> Settings:
    """Empty if the results were moved without them."""
    try:
        saved = json.loads(_beside(results).read_bytes())
    except (OSError, ValueError):
        return {}
    return saved if isinstance(saved, dict) else {}


def settings_to_go_on(results: Path, now: Settings) -> Settings:
    """Those of the file, if all that has changed is the default prompt since a version that recorded no format."""
    before = saved_settings(results)
    changed = {name for name in {**now, **before} if before.get(name) != now.get(name)}
    agents = [
        name.removesuffix("action_format") for name in changed if name.endswith("action_format") and name not in before
    ]
    if not agents or changed - {agent + name for agent in agents for name in ("action_format", "prompt")}:
        return now
    warnings.warn(
        f"{results} has results that were made with an earlier default prompt, and new ones will use today's: "
        "write to another file to keep them apart.",
        stacklevel=1,
    )
    return before


def differences(before: Settings, now: Settings) -> str:
    changed = [name for name in {**now, **before} if before.get(name) != now.get(name)]
    # The prompt follows from other settings, which say more.
    changed = [name for name in changed if not name.endswith("prompt")] or changed
    described = (f"{name} was {before.get(name)!r:.80} and is {now.get(name)!r:.80}" for name in changed)
    return truncate_content("; ".join(described), 600)


def _beside(results: Path) -> Path:
    return results.with_name(f"{results.name}.settings.json")


def _of_agent(agent: Any, sandboxed: Sequence[object]) -> Settings:
    templates, prompt = getattr(agent, "prompt_templates", None), getattr(agent, "system_prompt", "")
    # What a prompt says of the machine and its files may change between two calls.
    environment = agent.prompt_variables()["environment"] if isinstance(agent, CodeAgent) else ""
    has_the_default_prompt = bool(environment) and environment in prompt
    has_no_sandbox = isinstance(agent, ToolCallingAgent) and agent not in sandboxed  # its executor options are unused
    names = _OF_AN_AGENT if has_no_sandbox else (*_OF_AN_AGENT, *_OF_A_SANDBOX)
    return {
        "agent": type(agent).__name__,
        "model": _of_model(agent.model) if hasattr(agent, "model") else None,
        **{name: _stable(getattr(agent, name, None)) for name in names},
        "tools": list(getattr(agent, "tools", ())) or None,
        "prompt": digest(prompt.replace(environment, ""), _stable(templates)) if prompt else None,
        "action_format": agent.action_format if has_the_default_prompt else None,
        "helpers": [[label, each.name] for label, each in getattr(agent, "managed_agents", {}).items()] or None,
        "helper": {label: _of_agent(each, sandboxed) for label, each in getattr(agent, "managed_agents", {}).items()},
    }


def _of_model(model: Any) -> Settings:
    return {"class": type(model).__name__, **_stable(model.to_dict() if hasattr(model, "to_dict") else {})}


def _stable(value: Any) -> Any:
    """Objects go by their names: a `repr` may hold an address or a key."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): _stable(item) for key, item in without_secrets(value).items() if key not in _INCIDENTAL}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value if not isinstance(item, Watcher)] or None
    if isinstance(value, Budget):
        return _stable(vars(value))
    return _stable(getattr(value, "name", None)) or getattr(value, "__qualname__", type(value).__name__)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{name}.")
        elif value is not None:
            flat[prefix + name] = value
    return flat
