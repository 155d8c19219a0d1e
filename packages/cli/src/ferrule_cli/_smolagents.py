"""The functions of smolagents' command line, for programs that call them."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from ferrule import models
from ferrule_cli._agents import build_agent
from ferrule_cli._parser import Parser
from ferrule_cli._run import run


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """The arguments of `ferrule run`, with the task also as `prompt`."""
    run(parser := Parser(prog="ferrule run"))
    args = parser.parse(sys.argv[1:] if argv is None else argv)
    args.prompt, args.action_type = args.task, args.action_type or "code"
    args.tools, args.imports = args.tools or [], args.imports or []
    return args


def load_model(
    model_type: str, model_id: str, api_base: str | None = None, api_key: str | None = None, provider: str | None = None
) -> models.Model:
    """A registered model, by its name or that of its class."""
    options = _given(api_base=api_base, api_key=api_key, provider=provider)
    return models.load_model(f"{model_type}:{model_id}", **options)


def run_smolagent(
    prompt: str,
    tools: Sequence[str],
    model_type: str,
    model_id: str,
    api_base: str | None = None,
    api_key: str | None = None,
    imports: Sequence[str] | None = None,
    provider: str | None = None,
    action_type: str = "code",
) -> Any:
    """Solve one task, storing nothing, and return the answer."""
    options = _given(api_base=api_base, api_key=api_key, provider=provider, imports=imports, tools=tools)
    args = argparse.Namespace(model_type=model_type, model_id=model_id, action_type=action_type, **options)
    with build_agent(args, store=None) as agent:
        return agent.run(prompt)


def interactive_mode() -> tuple[str, list[str], str, str, str | None, str | None, str | None, list[str], str]:
    """Ask for a task and its agent.

    Returns the prompt, tools, model type, model id, provider, API base, API key, imports and action type.
    """
    from rich.prompt import Prompt

    action_type = Prompt.ask("Actions", choices=["code", "tool_calling"], default="code")
    tools = Prompt.ask("Tools, with spaces between").split()
    model_type = Prompt.ask("Kind of model", choices=list(models.MODEL_REGISTRY), show_choices=False)
    model_id = Prompt.ask("Its id")
    provider = Prompt.ask("Its provider, if it needs one") or None
    api_base = Prompt.ask("Its server's address, if not the usual one") or None
    api_key = Prompt.ask("Its key, if no variable holds it", password=sys.stdin.isatty()) or None
    imports = Prompt.ask("Further modules for code").split() if action_type == "code" else []
    return Prompt.ask("Task"), tools, model_type, model_id, provider, api_base, api_key, imports, action_type


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
