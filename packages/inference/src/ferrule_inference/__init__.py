"""What the adapters for models on your own computer share."""

from ._loading import loading_errors
from ._model import LocalModel
from ._reply import Reply
from ._request import Request, context_overflow
from ._tokenizer import ChatTemplate, control_token_pattern, shared_prefix_length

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
