"""What a conversation settles at its start, and a stored one keeps however it is resumed."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setup:
    """The defaults describe a run that was stored without these fields.

    Attributes:
        files: What the model was told of its files. The prompt must not change when they do.
        model_id: The model that was reached through `api`. Another model is free to use its own.
    """

    action_format: str = "text"
    files: str | None = None
    model_id: str | None = None
    api: str | None = None

    def applied_to(self, model: Any) -> Any:
        """The model, speaking the API that the conversation began with."""
        is_the_same = self.model_id in (None, getattr(model, "model_id", None))
        is_switched = hasattr(model, "with_api") and model.api != self.api
        return model.with_api(self.api) if is_the_same and is_switched else model
