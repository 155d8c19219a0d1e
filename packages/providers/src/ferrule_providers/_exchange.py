"""Every decision about one call to a model. It does no I/O, so sync and async calls share it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.errors import ConfigurationError, ContextOverflowError, ModelAccessError, ModelRefusal, TransientModelError
from ferrule.messages import ChatMessage, ChatMessageStreamDelta, MessageRole
from ferrule_providers._failures import Failure, MalformedCall
from ferrule_providers._fallbacks import Fallback
from ferrule_providers._reply_text import ReplyFilter
from ferrule_providers._thinking import THINKING_FALLBACKS, with_binding, without_stale_thinking
from ferrule_providers._turns import has_observed_images, without_observed_images

if TYPE_CHECKING:
    from ferrule_providers._adapter import Adapter, Prompt

Reply = TypeVar("Reply", ChatMessage, ChatMessageStreamDelta)

logger = logging.getLogger("ferrule.providers")

_CORRECTION = (
    "Your reply was discarded, as a tool call in it could not be read ({}). Reply again, in the required form."
)


class Exchange:
    """Attempts at one request, until one succeeds or `failed` raises."""

    def __init__(self, model: Adapter, prompt: Prompt) -> None:
        self._model, self._prompt = model, prompt
        self._stop_sequences = prompt.stop_sequences
        self._on_trial: list[Fallback] = []
        self._image_refusal: Failure | None = None
        self.payload = self._build()
        self._corrected = False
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
        return replace(self._completed(message), tool_choice=self._tool_choice())

    def piece(self, delta: ChatMessageStreamDelta) -> ChatMessageStreamDelta | None:
        kept = self._filter.feed(delta)
        self._passed_on |= kept is not None
        return self._completed(kept) if kept and (kept.token_usage or kept.provider_data) else kept

    def last_piece(self) -> ChatMessageStreamDelta:
        if self._filter.finish_reason is None:
            raise broken_off(self._model.model_id)
        self._learn()
        return replace(self._filter.last(), tool_choice=self._tool_choice())

    def failed(self, error: Exception) -> None:
        """Prepare another attempt, or raise. A stream cannot start again once the caller has seen part of it."""
        self._filter = ReplyFilter(self._stop_sequences)
        explained = self._model._explain(error, self._prompt.options)
        final = isinstance(explained, ModelAccessError | ContextOverflowError | ModelRefusal | ConfigurationError)
        if not (final or self._passed_on) and self._change_request(error, explained):
            self._backoff = 0.0
            return
        self._failures += 1
        self._backoff = self._model._wait_or_raise(explained, self._failures, may_retry=not self._passed_on)
        logger.info("%s Trying again in %.1f s.", explained, self._backoff)

    def _completed(self, reply: Reply) -> Reply:
        """With its price, and with its thinking bound to the request that it answers."""
        if (usage := reply.token_usage) and usage.cost is None:
            usage = replace(usage, cost=self._model.price(usage))
        return replace(reply, token_usage=usage, provider_data=with_binding(reply.provider_data, self.payload))

    def _tool_choice(self) -> str | None:
        """Text that announces a call, which the server then lost, is not an answer."""
        lost_call = self._filter.finish_reason == "tool_calls" and not self._filter.has_calls
        return "auto" if self._model.calls_are_optional(self.payload) and not lost_call else None

    def _build(self) -> dict[str, Any]:
        prompt = self._prompt
        if self._image_refusal or not self._model.sees_images:
            prompt = replace(prompt, messages=without_observed_images(prompt.messages))
        payload = self._model.build_request(prompt)
        for fallback in (*self._model.learned_fallbacks, *self._on_trial):
            payload = fallback.change(payload)
        return without_stale_thinking(payload, prompt.messages)

    def _change_request(self, error: Exception, explained: Exception) -> bool:
        """Change the payload, if some change may cure this failure."""
        failure = self._model.read_failure(error)
        if isinstance(explained, MalformedCall):
            if self._corrected:
                return False
            # The same request would often bring the same mistake.
            note = ChatMessage(MessageRole.USER, _CORRECTION.format(explained.said))
            self._corrected, self._prompt = True, replace(self._prompt, messages=[*self._prompt.messages, note])
        elif not (self._model.recover(failure, self.payload) or self._fall_back(failure)):
            return False
        self.payload = self._build()
        return True

    def _fall_back(self, failure: Failure) -> bool:
        untried = (
            fallback for fallback in (*THINKING_FALLBACKS, *self._model.fallbacks) if fallback not in self._on_trial
        )
        if fallback := next((each for each in untried if each.answers(failure, self.payload)), None):
            self._on_trial.append(fallback)
            return True
        # Servers refuse an image in too many ways to list, so any refusal is worth one attempt without.
        refused = failure.lacks_vision or failure.status in (400, 415, 422)
        if (
            refused
            and not self._image_refusal
            and self._model.sees_images
            and has_observed_images(self._prompt.messages)
        ):
            self._image_refusal = failure
            return True
        return False

    def _learn(self) -> None:
        """Keep the fallbacks, now that they have proved to be the cure."""
        model = self._model
        model.ever_answered = True
        if self._stop_sequences and self._filter.stopped_while_thinking:
            model.supports_stop_parameter = False  # this server looks for stop sequences in the thinking too
        if self._image_refusal:
            model.sees_images &= not self._image_refusal.lacks_vision  # or else it was these images: too large, say
            logger.warning("%s refused the images of code and tools, and got a note instead.", model.model_id)
        for fallback in self._on_trial:
            if fallback.lasting and fallback not in model.learned_fallbacks:
                model.learned_fallbacks = (*model.learned_fallbacks, fallback)
                level = logging.WARNING if fallback.chosen else logging.INFO
                logger.log(level, "%s does not take %s, so it is no longer sent.", model.model_id, fallback.name)


def broken_off(model_id: str | None) -> TransientModelError:
    return TransientModelError(f"The reply of {model_id} broke off before its end: try again.")
