"""`GradioUI`."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Self

import gradio as gr

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError
from ferrule.utils import warn_of_ignored_overrides
from ferrule_ui_gradio import _uploads
from ferrule_ui_gradio._conversation import Setup
from ferrule_ui_gradio._conversations import Conversations
from ferrule_ui_gradio._page import Page
from ferrule_ui_gradio._server import App


class GradioUI:
    """A web chat for an agent. Each conversation has its own copy of the agent, and visitors see only their own.

    Args:
        file_upload_folder: Where uploads are kept, in a directory for each conversation. Without it there are none.
        reset_agent_memory: Each task starts a new conversation.
        allowed_file_types: Extensions such as ".csv". By default any file is taken.
        review_plans: "Review the plan first" starts ticked.
        send_images: Show uploaded images to the model, which must have vision.
        prepare_task: Turns what the visitor typed into what the agent is given.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        warn_of_ignored_overrides(cls)

    def __init__(
        self,
        agent: BaseAgent,
        file_upload_folder: str | os.PathLike[str] | None = None,
        reset_agent_memory: bool = False,
        *,
        allowed_file_types: Collection[str] | None = None,
        review_plans: bool = False,
        send_images: bool = False,
        prepare_task: Callable[[str], str] = str,
    ) -> None:
        if not isinstance(agent, BaseAgent):
            raise ConfigurationError(f"GradioUI takes an agent, not {agent!r}: for a tool, use launch_gradio_demo.")
        self.agent, self.reset_agent_memory, self.review_plans = agent, reset_agent_memory, review_plans
        self.name, self.description = agent.name or "Ferrule", agent.description
        self.allowed_file_types = [allowed_file_types] if isinstance(allowed_file_types, str) else allowed_file_types
        self.file_upload_folder = None if file_upload_folder is None else _upload_folder(file_upload_folder, agent)
        self._conversations = Conversations(Setup(agent, self.file_upload_folder, send_images, prepare_task))
        self._app: gr.Blocks | None = None

    def create_app(self) -> gr.Blocks:
        """The page, not yet served. Its `launch` has the same defaults as this class's."""
        with (app := App(self.name, fill_height=True, fill_width=True)):
            Page(self, self._conversations, app)
        return app

    def launch(self, share: bool = False, **kwargs: Any) -> Any:
        """Serve the page until Ctrl-C, unless `prevent_thread_lock=True`. Takes and returns what Gradio's does."""
        self._app = self.create_app()
        served = self._app.launch(share=share, **kwargs)
        if not self._app.is_running:
            self.close()
        return served

    def close(self) -> None:
        """Stop every run and the server, and release the sandboxes."""
        self._conversations.close()
        if self._app:
            self._app.close(verbose=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def upload_file(
        self, file: Any, file_uploads_log: list[str], allowed_file_types: Collection[str] | None = None
    ) -> tuple[gr.Textbox, list[str]]:
        """For a page of your own: keep a `gr.File`'s file. Returns a status box, and the log with the copy's path."""
        try:
            if self.file_upload_folder is None:
                raise ConfigurationError("Uploads are off: give GradioUI a file_upload_folder.")
            if file is None:
                raise ConfigurationError("There is no file: choose one.")
            path = Path(file if isinstance(file, str | os.PathLike) else file.name)
            _uploads.check([path], self.allowed_file_types if allowed_file_types is None else allowed_file_types)
        except ConfigurationError as error:
            return gr.Textbox(str(error), visible=True), file_uploads_log
        kept = _uploads.keep(path, self.file_upload_folder)
        return gr.Textbox(f"Uploaded {kept.name}.", visible=True), [*file_uploads_log, str(kept)]


def _upload_folder(given: str | os.PathLike[str], agent: BaseAgent) -> Path:
    directory = Path(given).expanduser().resolve()
    _uploads.refuse_if_readable(directory, agent)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"The upload directory {directory} cannot be made ({error.strerror}): choose another."
        ) from error
    return directory
