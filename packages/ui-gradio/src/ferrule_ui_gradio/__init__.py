"""A web page for chatting with a Ferrule agent."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_ui_gradio._tool_page import launch_gradio_demo
    from ferrule_ui_gradio._transcript import pull_messages_from_step, stream_to_gradio
    from ferrule_ui_gradio._ui import GradioUI

__all__ = ["GradioUI", "launch_gradio_demo", "pull_messages_from_step", "stream_to_gradio"]
__getattr__ = lazy_exports(
    __name__,
    {
        "GradioUI": "._ui",
        "launch_gradio_demo": "._tool_page",
        "pull_messages_from_step": "._transcript",
        "stream_to_gradio": "._transcript",
    },
)
