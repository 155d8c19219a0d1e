"""Let the agent search a set of documents, as often as it needs. Here they are Ferrule's own manual."""

import os
import re
import sqlite3
from pathlib import Path
from typing import Any

from ferrule import Model, Tool, ToolCallingAgent


class ManualSearch(Tool):
    name = "search_manual"
    description = "Find the paragraphs of Ferrule's manual that best match some keywords."
    inputs = {"keywords": {"type": "string", "description": "Words that the paragraph should contain."}}
    output_type = "string"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def setup(self) -> None:
        """Runs once, before the first call."""
        self.index = sqlite3.connect(":memory:", check_same_thread=False)
        self.index.execute("CREATE VIRTUAL TABLE paragraphs USING fts5(page, text, tokenize=porter)")
        for page in sorted(self.folder.glob("*.md")):
            paragraphs = page.read_text(encoding="utf-8").split("\n\n")
            self.index.executemany("INSERT INTO paragraphs VALUES (?, ?)", [(page.name, text) for text in paragraphs])

    def forward(self, keywords: str) -> str:
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", keywords))  # quoted, so never query syntax
        found = self.index.execute("SELECT * FROM paragraphs(?) ORDER BY rank LIMIT 3", [words or '""'])
        return "\n\n".join(f"[{page}] {text}" for page, text in found) or "Nothing matches. Try other words."


def main(model: Model | str) -> Any:
    search = ManualSearch(Path(__file__).parent.parent / "docs")
    agent = ToolCallingAgent(tools=[search], model=model, instructions="Answer from the manual, and name the page.")
    return agent.run("Where are downloaded models kept?")


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local")))
