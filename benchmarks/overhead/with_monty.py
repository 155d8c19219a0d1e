import atexit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pydantic_monty import Monty

_open = ExitStack()
atexit.register(_open.close)
_pool = _open.enter_context(Monty())


@contextmanager
def sandbox(**tools: Callable[..., Any]) -> Iterator[Callable[[str], Any]]:
    with _pool.checkout(limits={"max_suspensions": 1_000_000}) as session:
        yield lambda source: session.feed_run(source, external_lookup=tools)
