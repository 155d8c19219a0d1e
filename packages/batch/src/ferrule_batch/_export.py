"""Results or stored runs as chat-format JSON Lines, for fine-tuning; a stored run as a notebook."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import BinaryIO, Literal

from ferrule.errors import ConfigurationError
from ferrule.stores import RunStore, StoredRun, open_store
from ferrule_batch._chat import Chat, chat_of
from ferrule_batch._files import StrPath, refuse_to_overwrite, replacing
from ferrule_batch._results import read_results
from ferrule_cli import notebook_of

Source = StrPath | RunStore


def export(
    sources: Source | Iterable[Source],
    out: StrPath | BinaryIO,
    *,
    only_correct: bool = False,
    run_ids: Sequence[str] = (),
    format: Literal["transformers", "openai"] = "transformers",
) -> int:
    """Write a line of `messages` and `tools` for each conversation that ended in an answer, and return their number.

    Args:
        sources: Results files, stores, or the URLs of stores.
        only_correct: Only from results that were scored as correct.
        run_ids: Only these runs.
        format: Chat templates take a call's arguments as an object, and OpenAI takes them as JSON text.
    """
    if format not in _FORMATS:
        raise ConfigurationError(f'format must be "transformers" or "openai", not {format!r}.')
    listed = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    written = 0
    with _writing(out, listed) as file:
        for chat in (chat for source in listed for chat in _chats(source, only_correct, run_ids)):
            line = json.dumps(_FORMATS[format](chat), ensure_ascii=False) + "\n"
            file.write(line.encode(errors="replace"))  # Arrow rejects even the escape of a lone surrogate
            written += 1
        if not written:
            raise ConfigurationError(
                f"There is no conversation to export: none of the {'correct ' if only_correct else ''}runs ended in an "
                "answer without images, or the results were written without their conversations."
            )
    return written


def export_notebook(store_url: str, run_id: str, out: StrPath | BinaryIO) -> None:
    with closing(open_store(store_url)) as store:
        notebook = notebook_of(store.load(run_id), store)
    with _writing(out, [store_url]) as file:
        file.write(f"{json.dumps(notebook, indent=1)}\n".encode())


def _writing(out: StrPath | BinaryIO, sources: Iterable[Source]) -> AbstractContextManager[BinaryIO]:
    if not isinstance(out, str | os.PathLike):
        return nullcontext(out)
    named = (source for source in sources if not isinstance(source, RunStore))
    refuse_to_overwrite(out, [str(source).partition(":///")[2] or source for source in named])
    return replacing(out)


def _chats(source: Source, only_correct: bool, run_ids: Sequence[str]) -> Iterator[Chat]:
    if not isinstance(source, RunStore) and "://" not in str(source):
        for result in read_results(source):
            if (result.correct or not only_correct) and (not run_ids or result.run_id in run_ids):
                yield from (chat for chat in result.conversations if chat["state"] == "success")
        return
    if only_correct:
        raise ConfigurationError("Stored runs are not scored: to keep only the correct ones, export a results file.")
    with ExitStack() as undo:
        store = open_store(source if isinstance(source, RunStore) else str(source))
        if store is not source:
            undo.callback(store.close)
        for run_id in run_ids or [run.run_id for run in reversed(store.runs())]:
            for run in _with_those_below(store.load(run_id)):
                has_acted = any(record.kind == "step" and "/" not in record.key for record in run.records)
                if has_acted and run.state == "success" and (chat := chat_of(run.system_prompt, run.steps, run.tools)):
                    yield chat


def _with_those_below(run: StoredRun) -> Iterator[StoredRun]:
    yield run
    for child in run.children().values():
        yield from _with_those_below(child)


def _for_transformers(chat: Chat) -> Chat:
    return {"messages": chat["messages"], "tools": chat["tools"]}


def _for_openai(chat: Chat) -> Chat:
    for message in chat["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {"messages": chat["messages"], **({"tools": chat["tools"]} if chat["tools"] else {})}


_FORMATS: dict[str, Callable[[Chat], Chat]] = {"transformers": _for_transformers, "openai": _for_openai}
