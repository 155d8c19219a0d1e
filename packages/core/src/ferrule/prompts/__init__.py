"""Loads and fills in the prompt templates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from ferrule._smolagents.utils import RETIRED_PROMPTS
from ferrule._util.caching import cache_once
from ferrule._util.modules import import_in_turn
from ferrule._util.text import did_you_mean
from ferrule.errors import ConfigurationError

__all__ = ["EMPTY_PROMPT_TEMPLATES", "PromptTemplates", "populate_template"]


class PlanningPromptTemplate(TypedDict, total=False):
    initial_plan: str
    update_plan_pre_messages: str
    update_plan_post_messages: str


class ManagedAgentPromptTemplate(TypedDict, total=False):
    task: str
    report: str


class FinalAnswerPromptTemplate(TypedDict, total=False):
    pre_messages: str
    post_messages: str


class PromptTemplates(TypedDict, total=False):
    """Jinja templates. Any that you leave out keep their default."""

    system_prompt: str
    planning: PlanningPromptTemplate
    managed_agent: ManagedAgentPromptTemplate
    final_answer: FinalAnswerPromptTemplate


EMPTY_PROMPT_TEMPLATES = PromptTemplates(
    system_prompt="",
    planning=PlanningPromptTemplate(initial_plan="", update_plan_pre_messages="", update_plan_post_messages=""),
    managed_agent=ManagedAgentPromptTemplate(task="", report=""),
    final_answer=FinalAnswerPromptTemplate(pre_messages="", post_messages=""),
)


@cache_once
def default_templates(name: str) -> dict[str, Any]:
    import yaml

    text = (Path(__file__).parent / f"{name}.yaml").read_text(encoding="utf-8")
    templates: dict[str, Any] = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return templates


def complete_templates(name: str, custom: Mapping[str, Any]) -> dict[str, Any]:
    """A fresh copy of the defaults, with the custom ones laid over them."""
    common = {key: value for key, value in default_templates("common").items() if key in EMPTY_PROMPT_TEMPLATES}
    return _overlay(common | default_templates(name), custom, "prompt_templates")


def _overlay(defaults: Mapping[str, Any], custom: Any, where: str) -> dict[str, Any]:
    if not isinstance(custom, Mapping):
        raise ConfigurationError(f"{where} must be a mapping with any of the keys {', '.join(defaults)}.")
    for key, value in custom.items():
        if key in RETIRED_PROMPTS:
            continue
        if key not in defaults:
            raise ConfigurationError(f"{where} has no key {key!r}.{did_you_mean(str(key), defaults)}")
        if isinstance(defaults[key], str) and not isinstance(value, str):
            raise ConfigurationError(f"{where}[{key!r}] must be text, not {type(value).__name__}.")
    return {
        key: custom.get(key, value)
        if isinstance(value, str)
        else _overlay(value, custom.get(key, {}), f"{where}[{key!r}]")
        for key, value in defaults.items()
    }


def populate_template(template: str, variables: Mapping[str, Any]) -> str:
    """Fill in a Jinja template. A variable that it names and that is not given is an error."""
    jinja2 = import_in_turn("jinja2")
    try:
        text: str = _compile(template).render(variables)
    except jinja2.TemplateError as error:
        raise ConfigurationError(f"A prompt template is wrong: {error}. It may use: {', '.join(variables)}.") from error
    return text


@cache_once
def _compile(template: str) -> Any:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    # Templates also come from config files and saved agents, which must not be able to run code.
    return SandboxedEnvironment(undefined=StrictUndefined).from_string(template)
