"""Helpers for plugins, and the errors under the name that smolagents gives them."""

from ferrule._parsing.code import extract_code_from_text, parse_code_blobs, without_thinking
from ferrule._smolagents.overrides import warn_of_ignored_overrides
from ferrule._smolagents.utils import _is_package_available, make_image_url, make_json_serializable, parse_json_blob
from ferrule._util.caching import cache_once
from ferrule._util.checks import (
    FieldRule,
    check_fields,
    is_list_of_text,
    is_valid_name,
    require_count,
    require_positive,
)
from ferrule._util.modules import import_in_turn, imported_class, lazy_exports, make_init_file
from ferrule._util.objects import is_overridden, overridable, overrides_without_twin
from ferrule._util.secrets import is_secret_name, redact, without_secrets
from ferrule._util.text import did_you_mean, first_line, printable, text_of, truncate_content
from ferrule._util.values import encode_image_base64, to_jsonable
from ferrule.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentMaxStepsError,
    AgentParsingError,
    AgentToolCallError,
    AgentToolExecutionError,
)
from ferrule.executors import BASE_BUILTIN_MODULES
from ferrule.registry._catalog import lazy_attributes

__all__ = [
    "BASE_BUILTIN_MODULES",
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentMaxStepsError",
    "AgentParsingError",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "FieldRule",
    "_is_package_available",
    "cache_once",
    "check_fields",
    "did_you_mean",
    "encode_image_base64",
    "extract_code_from_text",
    "first_line",
    "import_in_turn",
    "imported_class",
    "is_list_of_text",
    "is_overridden",
    "is_secret_name",
    "is_valid_name",
    "lazy_exports",
    "make_image_url",
    "make_init_file",
    "make_json_serializable",
    "overridable",
    "overrides_without_twin",
    "parse_code_blobs",
    "parse_json_blob",
    "printable",
    "redact",
    "require_count",
    "require_positive",
    "text_of",
    "to_jsonable",
    "truncate_content",
    "warn_of_ignored_overrides",
    "without_secrets",
    "without_thinking",
]
__getattr__ = lazy_attributes(__name__)
