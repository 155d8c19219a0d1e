"""Finds the call that a server's question belongs to.

Before protocol 2026-07-28 a question is a request of its own. Only streamable HTTP ties it to a call. Elsewhere it is
matched by elimination, as the call that asks cannot finish without the answer.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import InvalidStateError
from contextlib import asynccontextmanager, suppress

import anyio
from mcp import types

from ferrule_tools_mcp._exchange import Exchange, Question, current_exchange


class QuestionRouter:
    """Lives on the connection's event loop."""

    def __init__(self) -> None:
        self._open: list[Exchange] = []
        self._askers: set[str | None] = set()  # tools whose questions had to be matched by elimination
        self._unmatched = 0
        self._changed = anyio.Event()

    @asynccontextmanager
    async def turn(self, exchange: Exchange) -> AsyncIterator[None]:
        """Calls whose questions could not be told apart take turns, until each has asked or finished."""

        def is_free() -> bool:
            rivals = (each for each in self._open if each.subject in self._askers and not each.clock.pauses)
            return exchange.subject not in self._askers or all(each.audience == exchange.audience for each in rivals)

        await self._until(is_free)
        self._open.append(exchange)
        try:
            yield
        except BaseException as error:
            exchange.is_abandoned = isinstance(error, asyncio.CancelledError)
            for question in exchange.questions:
                with suppress(InvalidStateError):
                    question.answer.set_result(types.ElicitResult(action="cancel"))
            raise
        finally:
            self._open.remove(exchange)
            self._wake()

    async def idle(self) -> None:
        await self._until(lambda: not self._open)

    async def ask(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The SDK's elicitation callback."""
        exchange = current_exchange.get() or await self._match()
        if exchange is None or exchange.subject is None or exchange not in self._open:
            return types.ElicitResult(action="cancel")
        exchange.missed_question = False
        exchange.questions.append(question := Question(params))
        with exchange.clock.paused():
            exchange.events.put(question)
            self._wake()
            return await asyncio.wrap_future(question.answer)

    async def _match(self) -> Exchange | None:
        """None if it could reach the wrong person."""
        calls = [each for each in self._open if each.subject]
        working = [each for each in calls if not each.clock.pauses]

        def suspects() -> list[Exchange]:
            return [each for each in working if each in self._open and not each.clock.pauses] if working else calls

        def one_was_given_up() -> bool:
            return any(each.is_abandoned for each in working)

        def have_one_audience() -> bool:
            return len({each.audience for each in suspects()}) == 1

        self._unmatched += 1
        try:
            await self._until(
                lambda: have_one_audience() or one_was_given_up() or not working or self._unmatched >= len(suspects())
            )
        finally:
            self._unmatched -= 1
        is_clear = have_one_audience() and not one_was_given_up()
        if not is_clear or len(suspects()) == 1:
            self._askers.update(each.subject for each in suspects())
        if is_clear:
            return suspects()[0]
        for each in suspects():
            each.missed_question = True
        return None

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
