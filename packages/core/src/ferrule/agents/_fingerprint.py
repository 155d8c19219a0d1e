"""A tool's parameters in the notation that stored runs hold, to tell on resuming whether the tool has changed.

It is part of the stored format. Prompts have `python_type` instead, so that they can be reworded.
"""

from typing import Any

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def fingerprint(schema: Any) -> str:
    match schema:
        case {"enum": choices}:
            return f"Literal[{', '.join(map(repr, choices))}]"
        case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options}:
            return " | ".join(map(fingerprint, options))
        case {"type": [*kinds]}:
            return " | ".join(fingerprint(schema | {"type": kind}) for kind in kinds)
        case {"type": "array", "prefixItems": items}:
            return f"tuple[{', '.join(map(fingerprint, items))}]"
        case {"type": "array"}:
            return f"list[{fingerprint(schema['items'])}]" if schema.get("items") else "list"
        case {"type": "object", "properties": fields} if fields:
            forms = {name: "{}" if name in schema.get("required", fields) else "NotRequired[{}]" for name in fields}
            return (
                "{" + ", ".join(f'"{name}": {forms[name].format(fingerprint(fields[name]))}' for name in fields) + "}"
            )
        case {"type": "object", "additionalProperties": dict(values)} if values:
            return f"dict[str, {fingerprint(values)}]"
        case {"type": kind}:
            return "dict" if kind == "object" else _SCALARS.get(kind, str(kind).title())
    return str(schema.get("title", "Any")) if isinstance(schema, dict) else "Any"
