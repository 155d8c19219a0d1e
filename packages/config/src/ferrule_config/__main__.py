"""Prints the JSON Schema of a config file."""

import json

from ferrule_config._schema import json_schema

print(json.dumps(json_schema(), indent=2))
