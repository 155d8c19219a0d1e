"""What the adapters for models on your own computer share."""

from ferrule_inference._loading import loading_errors
from ferrule_inference._model import LocalModel
from ferrule_inference._reply import Reply
from ferrule_inference._request import Request, context_overflow
from ferrule_inference._tokenizer import ChatTemplate, control_token_pattern, shared_prefix_length

__all__ = [
    "ChatTemplate",
    "LocalModel",
    "Reply",
    "Request",
    "context_overflow",
    "control_token_pattern",
    "loading_errors",
    "shared_prefix_length",
]
