"""The three tools, whose docstrings the model reads. Each may be repeated after a crash without harm."""

from typing import TYPE_CHECKING, TypedDict

from ferrule.tools import Tool, tool

if TYPE_CHECKING:
    from ferrule_tools_recall._recall import Recall


class Found(TypedDict):
    id: int
    text: str
    date: str


def tools_for(memories: "Recall") -> list[Tool]:
    def remember(text: str) -> int:
        """Save a fact for later conversations, and return its id. To correct a fact, forget the old one.

        Args:
            text: One fact, in a sentence that makes sense on its own.
        """
        return memories.remember(text)

    def recall(query: str, limit: int = 5) -> list[Found]:
        """Search the facts saved in earlier conversations. Use it when a task may depend on them.

        Args:
            query: Words to look for, or "" for the latest facts.
            limit: How many to return at most, the best first.
        """
        found = memories.recall(query, limit)
        return [Found(id=each.id, text=each.text, date=each.created.date().isoformat()) for each in found]

    def forget(id: int) -> str:
        """Erase a saved fact.

        Args:
            id: Its id, from recall or remember.
        """
        return f"Fact {id} is erased." if memories.forget(id) else f"There is no fact {id}: find its id with recall."

    # Each call has a connection of its own, so they may overlap.
    changing, reading = tool(idempotent=True, concurrent=True), tool(idempotent=True, read_only=True, concurrent=True)
    return [changing(remember), reading(recall), changing(forget)]
