"""The part of the page where a `Question` is answered."""

from typing import Any

import gradio as gr

from ferrule_ui_gradio._questions import Question


class QuestionPanel:
    """Build it inside a Blocks.

    Attributes:
        reply: What a click sends: the id of the question that is shown, the text and the reason.
        shown: What `showing` updates.
    """

    def __init__(self) -> None:
        button: dict[str, Any] = {"size": "md", "scale": 0, "min_width": 130}
        self.id = gr.Textbox(visible=False)
        with gr.Column(visible=False, elem_id="question") as self._frame:
            self._heading = gr.HTML()
            self._editor = gr.Textbox(container=False, lines=3, max_lines=12, elem_id="editor", interactive=True)
            with gr.Row():
                self.approve = gr.Button("Approve", variant="primary", **button)
                self.always = gr.Button("Allow for this task", **button)
                self.deny = gr.Button("Deny", **button)
                self._reason = gr.Textbox(
                    label="Reason",
                    placeholder="Why not? The model is told.",
                    container=False,
                    max_lines=1,
                    interactive=True,
                )
            self._others = gr.HTML(visible=False)
            with gr.Row(visible=False) as self._together:
                self.approve_all = gr.Button("Approve all", **button)
                self.deny_all = gr.Button("Deny all", **button)
        self.reply = [self.id, self._editor, self._reason]
        buttons = [self.approve, self.always, self.deny]
        self.shown = [*self.reply, self._frame, self._heading, *buttons, self._others, self._together]

    def showing(self, question: Question | None) -> dict[Any, Any]:
        if question is None:
            return {self._frame: gr.update(visible=False), self.id: ""}
        label = "Your answer" if question.wants_answer else "Edit before approving"
        return {
            self._frame: gr.update(visible=True),
            self.id: question.id,
            self._heading: question.heading,
            self._editor: gr.update(
                value=question.text, visible=question.text is not None, label=label, placeholder=label
            ),
            self._reason: gr.update(value="", visible=question.request is not None),
            self.approve: question.choices[0],
            self.always: gr.update(visible=question.request is not None and not question.wants_answer),
            self.deny: question.choices[1],
            self._others: gr.update(value=question.list_of_others, visible=bool(question.others)),
            self._together: gr.update(visible=bool(question.decidable_together)),
        }
