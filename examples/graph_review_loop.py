"""A draft that a person reviews in a loop. The run waits in the store, so another process could take the answer."""

import os
from dataclasses import dataclass

from ferrule import Model, RunPaused, ToolCallingAgent, Verdict
from ferrule.utils import printable
from ferrule_teams import END, START, Graph


@dataclass
class Post:
    brief: str
    draft: str = ""
    feedback: str = ""


def writing_task(post: Post) -> str:
    return (
        f"{post.brief}\n\nRevise this draft:\n{post.draft}\n\nFeedback: {post.feedback}" if post.draft else post.brief
    )


def build(model: Model | str, store: str) -> Graph:
    writer = ToolCallingAgent([], model, instructions="You write plain, exact prose.")
    graph = Graph(Post, input="brief", output="draft", store=store)
    graph.add_node("write", writer, task=writing_task, update=lambda answer: {"draft": answer, "feedback": ""})
    graph.add_node("review", lambda post: None, pause_before=True)
    graph.add_edge(START, "write")
    graph.add_edge("write", "review")
    graph.add_conditional_edges("review", lambda post: bool(post.feedback), {True: "write", False: END})
    return graph


def main(model: Model | str, brief: str, store: str = "sqlite:///runs.db") -> str:
    with build(model, store) as graph:
        try:
            return str(graph.run(brief))
        except RunPaused as first:
            pause = first
        while True:
            feedback = input(f"{printable(str(pause.request.arguments['draft']))}\nFeedback, or Enter to accept: ")
            try:
                return str(graph.resume(pause.run_id, Verdict.allow({"feedback": feedback.strip()})))
            except RunPaused as again:
                pause = again


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local"), "Describe a steel water bottle in two sentences."))
