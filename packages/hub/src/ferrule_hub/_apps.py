"""The `app.py` of a saved directory, which a Space runs."""

from typing import TYPE_CHECKING

from ferrule_hub._directory import GENERATED

if TYPE_CHECKING:
    import jinja2

APP_REQUIREMENTS = ("ferrule-hub", "ferrule-ui-gradio")

_AGENT_APP = f"""\
{GENERATED}
from pathlib import Path

from ferrule import GradioUI, MultiStepAgent

agent = MultiStepAgent.from_folder(Path(__file__).parent)

if __name__ == "__main__":
    GradioUI(agent).launch()
"""

_TOOL_APP = f"""\
{GENERATED}
from pathlib import Path

from ferrule import launch_gradio_demo
from ferrule_hub import tool_from_folder

tool = tool_from_folder(Path(__file__).parent, "{{}}")

if __name__ == "__main__":
    launch_gradio_demo(tool)
"""


def create_agent_gradio_app_template() -> "jinja2.Template":
    """The template of a saved agent's `app.py`. It needs no variables, since the app loads its own directory."""
    import jinja2

    return jinja2.Environment(keep_trailing_newline=True).from_string(_AGENT_APP)


def tool_app(file_name: str) -> str:
    return _TOOL_APP.format(file_name)
