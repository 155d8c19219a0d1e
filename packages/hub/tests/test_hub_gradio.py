"""A real Gradio app on loopback."""

import runpy
import tempfile
import threading
import wave
from pathlib import Path
from types import SimpleNamespace

import httpx2
import hub_sample_tools as samples
import pytest
from PIL import Image, ImageOps

from ferrule import AgentAudio, CodeAgent, ConfigurationError, Tool, ToolDefinitionError
from ferrule.testing import ScriptedModel, code
from ferrule_hub import NotSavedWarning, SpaceTool

pytestmark = pytest.mark.needs("gradio")


@pytest.fixture(scope="module")
def app():
    import gradio as gr

    released = threading.Event()

    def hail(name, times, tone):
        """Hail a boat."""
        if name == "nobody":
            raise gr.Error("No such boat")
        return " ".join([f"{tone} {name}"] * times)

    def invert(picture):
        return ImageOps.invert(picture), picture.width

    def read(files):
        return "+".join(Path(each).read_text() for each in files)

    def halve(sound):
        return sound[0], sound[1][: len(sound[1]) // 2]

    def show(value):
        return str(value)

    def hang():
        return released.wait(60)

    def header(request: gr.Request):
        return request.headers.get("x-hf-authorization", "none")

    with gr.Blocks(analytics_enabled=False) as blocks:
        button = gr.Button()
        choices = [gr.Slider(1, 5, value=2, step=1), gr.Dropdown(["Ahoy", "Oi"], value="Ahoy")]
        button.click(hail, [gr.Textbox(label="Boat"), *choices], gr.Textbox())
        button.click(invert, gr.Image(type="pil"), [gr.Image(format="png"), gr.Number()])
        button.click(read, gr.File(file_count="multiple"), gr.Textbox())
        button.click(halve, gr.Audio(), gr.Audio())
        button.click(show, gr.JSON(), gr.Textbox())
        button.click(lambda value: value, gr.JSON(), gr.JSON(), api_name="echo")
        button.click(hang, None, gr.Checkbox())
        button.click(header, None, gr.Textbox())
    yield blocks.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, ssr_mode=False)[1]
    released.set()
    blocks.close()


def test_an_endpoint_becomes_a_tool_with_its_parameters_and_errors(app):
    hail = Tool.from_space(app, "hail")
    assert hail.signature() == "hail(name: str, times: float = ..., tone: Literal['Ahoy', 'Oi'] = ...) -> str"
    assert (hail.description, hail.inputs["name"]["description"]) == ("Hail a boat.", "Boat.")
    model = ScriptedModel([code("hail('nobody')"), code("final_answer([hail('Tern'), hail('Gull', 1, tone='Oi')])")])
    with CodeAgent([hail], model) as agent:
        assert agent.run("task") == ["Ahoy Tern Ahoy Tern", "Oi Gull"]
    assert "No such boat" in agent.memory.steps[1].error.message


def test_images_and_sounds_go_up_and_come_back(app):
    picture = Tool.from_space(app, "invert", api_name="invert")(Image.new("RGB", (3, 2), (255, 0, 10)))
    assert picture.convert("RGB").getpixel((0, 0)) == (0, 255, 245)
    again, width = SpaceTool(app, "invert", api_name="invert", all_outputs=True)(picture)
    assert (again.convert("RGB").getpixel((0, 0)), width) == ((255, 0, 10), 3)
    sound = Tool.from_space(app, "halve", api_name="/halve")(AgentAudio([0.5] * 800, samplerate=8000))
    with wave.open(sound.to_string()) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 400)


@pytest.fixture
def temporary(app, tmp_path, monkeypatch):
    """The system's temporary folder, empty. The app, which is in this process, keeps its own."""
    from gradio.utils import get_upload_folder

    monkeypatch.setenv("GRADIO_TEMP_DIR", get_upload_folder())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_only_downloads_stay_in_the_temporary_folder_and_they_can_be_sent_back(app, temporary):
    assert Tool.from_space(app, "hail")("Tern", 1) == "Ahoy Tern"
    assert list(temporary.iterdir()) == []

    halve = SpaceTool(app, "halve", api_name="/halve", read=[])
    half = Path(halve(AgentAudio([0.5] * 800, samplerate=8000)).to_string())
    assert [folder for folder in temporary.iterdir() if folder.is_dir()] == [half.parent]
    with wave.open(halve(str(half)).to_string()) as file:
        assert file.getnframes() == 200


def test_a_download_that_fails_leaves_nothing(app, temporary):
    echo = Tool.from_space(app, "echo", api_name="/echo")
    assert echo({"path": "a/b"}) == {"path": "a/b"}
    with pytest.raises(httpx2.HTTPStatusError):
        echo({"path": "absent.txt", "url": None})
    assert list(temporary.iterdir()) == []


def test_the_model_can_upload_only_visible_files_of_the_folders_given(app, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    for path in (work / "a.txt", work / ".env", tmp_path / "private.txt"):
        path.write_text(path.name)
    (work / "link.txt").symlink_to(tmp_path / "private.txt")
    monkeypatch.chdir(work)
    read = Tool.from_space(app, "read", api_name="/read")
    assert read(["a.txt", b"bytes"]) == "a.txt+bytes"
    for name in (".env", "../private.txt", "link.txt", tmp_path / "private.txt"):
        with pytest.raises(PermissionError, match="is hidden, or is outside"):
            read([name])
    with pytest.raises(PermissionError, match="only through a parameter that takes files"):
        Tool.from_space(app, "show", api_name="/show")([{"path": ".env", "meta": {"_type": "gradio.FileData"}}])
    assert SpaceTool(app, "read", api_name="/read", read=[tmp_path])(["../private.txt"]) == "private.txt"


def test_the_hub_token_goes_to_an_address_only_when_given_and_is_not_saved(app, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    assert Tool.from_space(app, "header", api_name="/header")() == "none"
    given = Tool.from_space(app, "header", api_name="/header", token="hf_given")
    assert given() == "Bearer hf_given"
    with pytest.warns(NotSavedWarning, match="token"):
        assert Tool.from_dict(given.to_dict())() == "none"


def test_failures_say_what_to_do(app):
    with pytest.raises(ConfigurationError, match="Did you mean '/invert'"):
        Tool.from_space(app, "tool", api_name="/invrt")
    with pytest.raises(ConfigurationError, match="cannot be reached"):
        Tool.from_space(f"{app}gradio_api/nowhere", "tool")
    with pytest.raises(TimeoutError, match=r"no result within 0\.1 seconds"):
        SpaceTool(app, "hang", api_name="/hang", timeout=0.1)()


def test_a_tool_of_gradio_tools(app):
    from gradio_client import Client
    from gradio_tools import GradioTool

    class Hail(GradioTool):
        def __init__(self):  # the library's own passes a keyword that gradio_client 2 no longer takes
            self.name, self.description, self.client = "Hail Boat", "Hail.", Client(app, token=False, verbose=False)

        def create_job(self, query):
            job = self.client.submit(query, api_name="/hail")
            job.result()  # or `run` sleeps for half a minute
            return job

        def postprocess(self, output):
            return output.upper()

    made = Tool.from_gradio(Hail())
    assert (made.signature(), made("Tern")) == ("Hail_Boat(query: str) -> str", "AHOY TERN AHOY TERN")
    with pytest.raises(ToolDefinitionError, match=r"Tool\.from_space"):
        Tool.from_gradio(SimpleNamespace(name="app"))


def test_a_saved_app_loads_its_folder_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    CodeAgent([samples.Knots(2)], "openai:gpt-x").save(tmp_path / "agent")
    samples.Knots(2).save(tmp_path / "tool", "knots")
    assert runpy.run_path(tmp_path / "agent/app.py")["agent"].tools["knots"](3) == 1.62
    assert runpy.run_path(tmp_path / "tool/app.py")["tool"](3) == 1.62
