"""An agent's dict as the files of a directory, and back.

A file's place follows from a name, which must be a Python name, so no saved file can point anywhere else.
"""

import json
from typing import Any

import yaml

from ferrule.errors import ConfigurationError
from ferrule.utils import is_valid_name
from ferrule_hub._apps import APP_REQUIREMENTS, create_agent_gradio_app_template
from ferrule_hub._directory import Directory
from ferrule_hub._format import PartCounter, current_form
from ferrule_hub._requirements import requirements_file

MANIFEST, PROMPTS = "agent.json", "prompts.yaml"
LOADED_FILES = [f"*{MANIFEST}", f"*{PROMPTS}", "tools/*.py", "managed_agents/*/tools/*.py"]


def to_files(agent: dict[str, Any]) -> dict[str, str]:
    return {
        "app.py": create_agent_gradio_app_template().render(),
        "requirements.txt": requirements_file([*agent["requirements"], *APP_REQUIREMENTS]),
        **_agent_files(agent, ""),
    }


def from_files(directory: Directory, prefix: str = "", counter: PartCounter | None = None) -> dict[str, Any]:
    where, counter = directory.describe(prefix + MANIFEST), counter or PartCounter()
    agent = current_form(directory.read_json(prefix + MANIFEST), where)
    tools, sub_agents = _names(agent["tools"], where), _names(agent.get("managed_agents", ()), where)
    counter.count(len(tools), depth=prefix.count("/") // 2)
    if "prompt_templates" not in agent and directory.has(prefix + PROMPTS):
        agent["prompt_templates"] = templates = directory.read_yaml(prefix + PROMPTS)
        if not isinstance(templates, dict | None):
            raise ConfigurationError(f"{directory.describe(prefix + PROMPTS)} must be a mapping of prompt templates.")
    agent["tools"] = [{"name": name, "code": directory.read_text(f"{prefix}tools/{name}.py")} for name in tools]
    agent["managed_agents"] = [from_files(directory, f"{prefix}managed_agents/{name}/", counter) for name in sub_agents]
    return agent


def _agent_files(agent: dict[str, Any], prefix: str) -> dict[str, str]:
    """The manifest comes last, so that it never names a file that is not yet there."""
    files = {f"{prefix}tools/{tool['name']}.py": tool["code"] for tool in agent["tools"]}
    for sub_agent in agent["managed_agents"]:
        files |= _agent_files(sub_agent, f"{prefix}managed_agents/{sub_agent['name']}/")
    manifest = agent | {key: [each["name"] for each in agent[key]] for key in ("tools", "managed_agents")}
    _names(manifest["tools"] + manifest["managed_agents"], "The agent")
    templates = manifest.pop("prompt_templates")
    files[prefix + PROMPTS] = yaml.dump(templates, Dumper=_PromptDumper, allow_unicode=True, sort_keys=False)
    files[prefix + MANIFEST] = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
    return files


def _names(names: Any, where: str) -> list[str]:
    for name in names:
        if not is_valid_name(name):
            raise ConfigurationError(f"{where} lists {name!r:.80}, but a tool or an agent must have a Python name.")
    return list(names)


class _PromptDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Lines stay lines, for people to edit. YAML would fold the other kinds of line break, so they are escaped."""
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_PromptDumper.add_representer(str, _PromptDumper.represent_text)
