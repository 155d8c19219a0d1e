"""whisper-tiny, on speech from espeak-ng."""

import re
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ferrule import AgentAudio, CodeAgent, ConfigurationError, PipelineTool, SpeechToTextTool, Tool
from ferrule.testing import ScriptedModel, code
from ferrule.tools import as_tools
from ferrule_tools_web import WebError

pytestmark = pytest.mark.needs("torch, whisper-tiny and espeak-ng")

TINY = "openai/whisper-tiny"
SENTENCE = "please open the window and close the door"


def words(text):
    return " ".join(re.findall(r"[a-z]+", text.lower()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "130", "-w", folder / "said.wav", SENTENCE], check=True)
    return folder


@pytest.fixture(scope="module")
def transcriber(folder):
    import torch

    torch.set_num_threads(1)
    return SpeechToTextTool(TINY, language="en", read=[folder], allow=["127.0.0.1"], device="cpu")


def test_an_agent_transcribes_a_file_and_a_url(transcriber, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        places = [str(folder / "said.wav"), f"http://127.0.0.1:{server.server_port}/said.wav"]
        with CodeAgent(
            [transcriber], ScriptedModel([code(f"final_answer([transcriber(p) for p in {places}])")])
        ) as agent:
            assert list(map(words, agent.run("task"))) == [SENTENCE] * 2
        with pytest.raises(WebError, match="not a public address"):
            SpeechToTextTool(TINY)(places[1])
        server.shutdown()


def test_other_formats_rates_and_channels_say_the_same(transcriber, folder):
    import numpy
    import soundfile
    import soxr

    samples, rate = soundfile.read(folder / "said.wav")
    soundfile.write(folder / "said.mp3", numpy.stack([soxr.resample(samples, rate, 44100)] * 2, axis=1), 44100)
    whole_numbers = soundfile.read(folder / "said.wav", dtype="int16")[0]
    assert words(transcriber((folder / "said.mp3").read_bytes())) == SENTENCE
    assert words(transcriber((rate, whole_numbers))) == SENTENCE
    assert words(transcriber(AgentAudio(samples, rate), sanitize_inputs_outputs=True)) == SENTENCE


def test_speech_after_the_first_thirty_seconds_is_heard(transcriber, folder):
    import numpy
    import soundfile

    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "130", "-w", folder / "end.wav", "good morning to you"], check=True
    )
    (first, rate), last = soundfile.read(folder / "said.wav"), soundfile.read(folder / "end.wav")[0]
    heard = words(transcriber((rate, numpy.concatenate([first, numpy.zeros(rate * 30), last]))))
    assert SENTENCE in heard
    assert "good morning" in heard


def test_bad_input_is_refused_before_any_weights_load(folder, tmp_path):
    import soundfile

    fresh = SpeechToTextTool(TINY, read=[folder])
    (folder / "notes.wav").write_text("not a sound")
    soundfile.write(folder / "long.wav", [0.0] * 4000, 1)
    for audio, message in [
        (folder / "notes.wav", "convert it to WAV"),
        (folder / "gone.wav", "There is no file"),
        (tmp_path / "said.wav", "outside the directories"),
        (folder / "long.wav", "over 60 minutes"),
        ([], "is empty"),
        ({"a": 1}, "must be a file's path"),
    ]:
        with pytest.raises((OSError, ValueError, TypeError), match=message):
            fresh(audio)
    assert not fresh.is_initialized


def test_a_pipeline_of_ones_own_runs_and_can_be_saved(folder):
    import soundfile
    import soxr
    from transformers import WhisperForConditionalGeneration

    class Frames(PipelineTool):
        name, description, output_type = "frames", "Count the encoder's frames.", "array"
        inputs = {"samples": {"type": "array", "description": "At 16 kHz."}}
        model_class = WhisperForConditionalGeneration

        def encode(self, raw_inputs):
            return self.pre_processor(raw_inputs, sampling_rate=16000, return_tensors="pt")

        def forward(self, inputs):
            return self.model.get_encoder()(**inputs)

        def decode(self, outputs):
            return [*outputs.last_hidden_state.shape, outputs.last_hidden_state.requires_grad]

    saved = Frames(TINY).to_dict()
    assert {"ferrule-hub[speech]", "transformers"} <= set(saved["requirements"])
    samples = soxr.resample(*soundfile.read(folder / "said.wav"), 16000)
    assert Tool.from_dict(saved)(samples=samples) == [1, 1500, 384, False]
    with pytest.raises(ConfigurationError, match="cannot be loaded"):
        Frames(folder)(samples)


def test_the_registered_name_builds_it_without_loading_anything():
    (made,) = as_tools("transcriber")
    assert (type(made), made.model) == (SpeechToTextTool, "openai/whisper-large-v3-turbo")
