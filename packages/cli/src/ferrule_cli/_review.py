"""Puts a plan, an action, a question or a diff before the person, and reads the reply."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.approvals import ActionRequest, Verdict
from ferrule.memory import PlanningStep
from ferrule.runs import current_run
from ferrule.utils import printable
from ferrule_cli._exit import tell
from ferrule_cli._front_ends import editable_arguments
from ferrule_cli._progress import Progress
from ferrule_cli._terminal import Keyboard

_WORD_AND_REST = re.compile(r"(\w*)[\s,:.]*(.*)", re.DOTALL)


class Reviewer:
    """`approve` is an approver, and `review_plan` a step callback. Only an explicit yes lets anything run."""

    def __init__(self, keyboard: Keyboard, progress: Progress, *, can_pause: bool) -> None:
        self._keyboard, self._progress, self._can_pause = keyboard, progress, can_pause
        self._turn = threading.Lock()  # parallel calls ask one after the other

    def approve(self, request: ActionRequest) -> Verdict:
        with self._turn:
            if run := current_run.get():
                run.stop.check()
            return self._answer(request) if request.kind == "question" else self._decide(request)

    def confirm(self, question: str) -> bool:
        self._keyboard.discard_typed()
        while True:
            match self._ask(f"{printable(question)} [y]es, [n]o:"):
                case "y" | "yes", "":
                    return True
                case None | ("n" | "no", _):
                    return False

    def review_plan(self, step: PlanningStep, agent: BaseAgent) -> None:
        self._progress.show("markdown", step.plan, "Plan")
        while True:
            match self._ask("Follow this plan? [y]es, [e]dit, [n]o:"):
                case "y" | "yes", "":
                    return
                case "e" | "edit", "":
                    step.plan = self._keyboard.edit(step.plan, ".md").strip() or step.plan
                    self._progress.show("markdown", step.plan, "Plan")
                case None | ("n" | "no", _):
                    tell("The plan was turned down, so none of it ran.")
                    agent.interrupt()
                    return

    def _answer(self, request: ActionRequest) -> Verdict:
        self._progress.show("text", str(request), f"Question from {'/'.join(request.path) or 'the agent'}")
        self._keyboard.discard_typed()
        answer: str | None = ""
        while answer == "":
            answer = self._keyboard.ask(f"Your answer (Ctrl-D {'for later' if self._can_pause else 'for none'}):")
        if answer is not None:
            return Verdict.reply(answer)
        return Verdict.ask() if self._can_pause else Verdict.deny("nobody answered")

    def _decide(self, request: ActionRequest) -> Verdict:
        arguments = request.arguments
        subject = "this code" if request.kind == "code" else printable(request.tool_name)
        can_edit = request.kind != "connection"
        choices = "[y]es, [a]lways, [n]o and why" + ", [e]dit" * can_edit + ", [l]ater" * self._can_pause
        question = f"Run {subject}? {choices}:" if can_edit else f"Allow it? {choices}:"
        self._show_request(request, arguments)
        self._keyboard.discard_typed()
        while True:
            match self._ask(question):
                case ("y" | "yes" | "a" | "always") as word, "":
                    edits = None if arguments is request.arguments else arguments
                    return Verdict.allow(edits, always=word.startswith("a"))
                case "n" | "no", reason:
                    return Verdict.deny(reason)
                case "e" | "edit", "" if can_edit:
                    arguments = self._edited(request, arguments)
                    self._show_request(request, arguments)
                case None | ("l" | "later", "") if self._can_pause:
                    return Verdict.ask()
                case None:
                    return Verdict.deny("nobody answered")

    def _edited(self, request: ActionRequest, arguments: dict[str, Any]) -> dict[str, Any]:
        if request.kind == "code":
            return {"code": self._keyboard.edit(arguments["code"], ".py").rstrip() or arguments["code"]}
        shown = editable_arguments(arguments)
        text = self._keyboard.edit(json.dumps(shown, indent=2, ensure_ascii=False), ".json")
        with suppress(ValueError, RecursionError):
            if isinstance(edited := json.loads(text), dict):
                return arguments | edited
        tell("That is not a JSON object, so the arguments are as they were.")
        return arguments

    def _show_request(self, request: ActionRequest, arguments: dict[str, Any]) -> None:
        asker = f" for {'/'.join(request.path)}" if request.path else ""
        if request.kind != "code":
            self._progress.show("text", str(replace(request, arguments=arguments)), f"Needs approval{asker}")
        elif request.path or arguments["code"] != self._progress.latest_code:
            self._progress.show("code", arguments["code"], f"Needs approval{asker}")
        self._progress.latest_code = None
        if request.reason:
            self._progress.show("text", request.reason, "Why")

    def _ask(self, question: str) -> tuple[str, str] | None:
        """The first word of the reply, in lower case, and the rest."""
        reply = self._keyboard.ask(question)
        parts = None if reply is None else _WORD_AND_REST.match(reply)
        return (parts[1].lower(), parts[2]) if parts else None
