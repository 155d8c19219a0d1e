"""Every decision about one call to a model. It does no I/O, so sync and async calls share it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigurationError, ContextOverflowError, ModelAccessError, TransientModelError
from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule_providers._fallbacks import Fallback
from ferrule_providers._reply_text import ReplyFilter

if TYPE_CHECKING:
    from ferrule_providers._adapter import Adapter, Prompt

logger = logging.getLogger("ferrule.providers")


class Exchange:
    """Attempts at one request, until one succeeds or `failed` raises."""

    def __init__(self, model: Adapter, prompt: Prompt) -> None:
        self._model = model
        self._stop_sequences = prompt.stop_sequences
        self._options = prompt.options
        self.payload: dict[str, Any] = model.build_request(prompt)
        for fallback in model.learned_fallbacks:
            self.payload = fallback.change(self.payload)
        self._on_trial: list[Fallback] = []
        self._failures = 0
        self._backoff = 0.0
        self._passed_on = False
        self._filter = ReplyFilter(self._stop_sequences)

    def waits(self) -> Iterator[float]:
        """The pauses before the next attempt. Its turn under the rate limit is taken only after the backoff."""
        if self._backoff:
            yield self._backoff
        if turn := self._model.rate_limiter.reserve():
            yield turn

    def whole(self, message: ChatMessage) -> ChatMessage:
        message = self._filter.whole(message)
        self._learn()
        return message

    def piece(self, delta: ChatMessageStreamDelta) -> ChatMessageStreamDelta | None:
        kept = self._filter.feed(delta)
        self._passed_on |= kept is not None
        return kept

    def last_piece(self) -> ChatMessageStreamDelta:
        if self._filter.finish_reason is None:
            raise broken_off(self._model.model_id)
        self._learn()
        return self._filter.last()

    def failed(self, error: Exception) -> None:
        """Prepare another attempt, or raise. A stream cannot start again once the caller has seen part of it."""
        self._filter = ReplyFilter(self._stop_sequences)
        explained = self._model._explain(error, self._options)
        final = isinstance(explained, ModelAccessError | ContextOverflowError | ConfigurationError)
        if not (final or self._passed_on) and (fallback := self._fallback_for(error)):
            self._on_trial.append(fallback)
            self.payload, self._backoff = fallback.change(self.payload), 0.0
            return
        self._failures += 1
        self._backoff = self._model._wait_or_raise(explained, self._failures, may_retry=not self._passed_on)
        logger.info("%s Trying again in %.1f s.", explained, self._backoff)

    def _fallback_for(self, error: Exception) -> Fallback | None:
        failure = self._model.read_failure(error)
        untried = (fallback for fallback in self._model.fallbacks if fallback not in self._on_trial)
        return next((fallback for fallback in untried if fallback.answers(failure, self.payload)), None)

    def _learn(self) -> None:
        """Keep the fallbacks, now that they have proved to be the cure."""
        model = self._model
        model.ever_answered = True
        if self._stop_sequences and self._filter.stopped_while_thinking:
            model.supports_stop_parameter = False  # this server looks for stop sequences in the thinking too
        for fallback in self._on_trial:
            if fallback not in model.learned_fallbacks:
                model.learned_fallbacks = (*model.learned_fallbacks, fallback)
                level = logging.WARNING if fallback.chosen else logging.INFO
                logger.log(level, "%s does not take %s, so it is no longer sent.", model.model_id, fallback.name)


def broken_off(model_id: str | None) -> TransientModelError:
    return TransientModelError(f"The reply of {model_id} broke off before its end: try again.")
