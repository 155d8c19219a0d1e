"""M3ToolEval (Wang et al., 2024), read from a checkout of github.com/xingyaoww/code-act. Its Python is imported."""

import copy
import inspect
import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

BROKEN_LINK = "The only link to the department's page is broken."
# m3_check.py finds these, and fails if this list differs.
UNSOUND = {
    "longest_decoded_string": "It asks for a message, three are equally long, and the label is a length.",
    "find_most_common_nucleotide_and_transcribe": "Three nucleotides are equally common.",
    "validate_find_longest_valid_sequence": "Two sequences are equally long.",
    "find_most_common_nucleotide_combined_sequence": "All four nucleotides are equally common.",
    "estimate_final_value": "The tariff is given in units, and the label takes it as a percentage.",
    "quantity_tariff_tradeoff": "It asks for both values, and the label is one of them.",
    "plan_trip_to_0": "Two hotels fit.",
    "cultural_exploration_tour": "Several hotels fit.",
    "people_in_customer_support": BROKEN_LINK,
    "match_phone_number_to_person_james_house": BROKEN_LINK,
    "match_phone_number_to_person_jordan_york": BROKEN_LINK,
    "match_phone_number_to_person_mike_allen": BROKEN_LINK,
    "match_phone_number_to_person_thomas_ramos": BROKEN_LINK,
}
# Code has these already. `calculator` would `eval` the model's text outside the sandbox, and the others hide built-ins.
PYTHONS_OWN = {"calculator", "min", "max", "sum"}
JSON_TYPES = {str: "string", int: "integer", float: "number"}


def load_tasks(checkout: Path) -> list[Any]:
    """Each has a `name`, an `instruction`, `tools` and an `expected_output`."""
    folder = checkout / "scripts/eval/m3tooleval"
    if not (folder / "tasks/base.py").is_file():
        sys.exit(f"{checkout} has no M3ToolEval: give the folder of a clone of github.com/xingyaoww/code-act.")
    sys.path.insert(0, str(folder))
    with redirect_stdout(io.StringIO()):
        return [task for group, _ in import_module("tasks.base").task_iterators for task in group]


def short_name(task: Any) -> str:
    return task.name.rpartition("/")[2]


def fresh_tools(task: Any) -> dict[str, Any]:
    """Copies, because the browser remembers its page."""
    return {name: tool for name, tool in copy.deepcopy(task.tools).items() if name not in PYTHONS_OWN}


def as_tool(base: type, tool: Any) -> Any:
    """An instance of either library's `Tool`. The signature is the function's, since some published ones are wrong."""
    function, schemas = with_list_for_varargs(tool.function)

    class M3Tool(base):
        name, description, inputs, output_type = tool.name, tool.description, schemas, "any"
        skip_forward_signature_validation = True
        forward = staticmethod(function)

    return M3Tool()


def with_list_for_varargs(function: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Neither library's tools take `*args`, so those become one optional list."""
    parameters, schemas, variadic = [], {}, None
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            variadic = name
            parameters.append(inspect.Parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=None))
            schemas[name] = {"type": "array", "description": "All of them, in one list.", "nullable": True}
        else:
            parameters.append(parameter)
            schemas[name] = {"type": JSON_TYPES.get(parameter.annotation, "any"), "description": "See above."}
    signature = inspect.Signature(parameters)

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        rest = arguments.pop(variadic, None) or []
        if isinstance(rest, str):
            raise TypeError(f"{variadic} must be a list.")
        return function(*arguments.values(), *rest)

    call.__signature__ = signature
    return call, schemas
