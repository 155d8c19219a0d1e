from typing import TypedDict


class State(TypedDict, total=False):
    text: str
    words: int
    summary: str


def count(state):
    return {"words": len(state["text"].split()), "summary": state["text"]}


def is_long(state):
    return "long" if state["words"] > 2 else "short"


def keep_summary(answer):
    return {"summary": answer.upper()}
