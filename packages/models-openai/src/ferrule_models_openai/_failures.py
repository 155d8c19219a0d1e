"""What is particular to OpenAI's failures."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ferrule.errors import ModelError
from ferrule_providers import Failure

WANTS_RESPONSES = r"(use|only supported in) /?v1/responses"
WANTS_CHAT = r"not supported with the Responses API|OperationNotSupported|requested operation is unsupported"

# A failure inside a reply has no HTTP status, only a code. Any other is taken for a fault of the server.
_STATUS_OF_CODE = {
    429: re.compile("rate_limit|too_many_requests|insufficient_quota"),
    400: re.compile("invalid|unsupported|image|policy|content_filter|context_length|data_residency"),
}


class OpenAIFailure(Failure):
    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        failure, body = super().from_exception(error), getattr(error, "body", None)
        if hasattr(error, "status_code") or failure.status != 500 or not isinstance(body, Mapping):
            return failure
        code = str(body.get("code") or body.get("type"))
        return replace(failure, status=next((n for n, codes in _STATUS_OF_CODE.items() if codes.search(code)), 500))

    def explain(self, server: str, model_id: str | None, key_advice: str, ever_answered: bool) -> ModelError:
        if self.status in (400, 404) and re.search(WANTS_RESPONSES, self.text):
            taken = "tools" if "tools" in self.message else "requests"
            return ModelError(
                f'{model_id} takes {taken} only through the Responses API: give the model api="responses".'
            )
        return super().explain(server, model_id, key_advice, ever_answered)
