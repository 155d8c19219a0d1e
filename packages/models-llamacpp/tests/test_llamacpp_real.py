"""SmolLM2-135M-Instruct, downloaded, converted and run by llama.cpp."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from ferrule.errors import ContextOverflowError, ModelAccessError, ModelError
from ferrule.messages import agglomerate_stream_deltas
from ferrule.models import load_model
from ferrule_inference.testing import MODEL_ID, EngineConformance, ask
from ferrule_models_llamacpp import LlamaCppModel
from ferrule_models_openai import OpenAIModel

pytestmark = pytest.mark.needs("a real model")

SERVE = """
import sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.hostnames, params.api_keys = sys.argv[1], ["127.0.0.1"], ["test-key"]
params.n_ctx, params.verbosity, params.cpuparams.n_threads, params.cpuparams_batch.n_threads = 512, 0, 1, 1
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
"""
THINKING_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: <think>{% if not enable_thinking %}</think>{% endif %}{% endif %}"
)
BUSY = """
import signal, sys
from ferrule_models_llamacpp import LlamaCppModel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
model = LlamaCppModel(sys.argv[1], model_kwargs={"n_threads": 1}, ignore_eos=True)
question = [{"role": "user", "content": "Hi"}]
def announce(request, reply):  # from the engine's thread, so the signal finds the request under way
    del model.complete
    print(model._engine._process.pid, flush=True)
    model.complete(request, reply)
try:
    if sys.argv[2] == "read":
        model.complete = announce
        model.generate(question, max_tokens=8000)
    next(stream := model.generate_stream(question, max_tokens=8000))
    print(model._engine._process.pid, flush=True)
    input()
except KeyboardInterrupt:
    print(model.generate([{"role": "user", "content": "Capital of France?"}], max_tokens=2).text)
"""


@pytest.fixture(scope="module")
def model():
    with load_model(f"local:{MODEL_ID}", model_kwargs={"n_threads": 1}) as model:
        yield model


@contextmanager
def script(source, *arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", source, *map(str, arguments)]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def has_ended(process):
    try:
        process.wait(0.1)
    except psutil.TimeoutExpired:
        return process.status() == psutil.STATUS_ZOMBIE  # an orphan, in a container that reaps none
    return True


class TestLlamaCpp(EngineConformance):
    pass


def test_nothing_can_connect_to_it(model):
    worker = psutil.Process(model._engine._process.pid)
    assert worker.net_connections("inet") == []
    (socket,) = worker.net_connections("unix")
    assert not os.path.exists(f"/proc/{worker.pid}/cwd/{socket.laddr}")


def test_to_dict_rebuilds_it_quietly(model, capfd):
    with LlamaCppModel(model.path, model_kwargs={"n_ctx": 256}, max_tokens=2, token="hf_secret") as original:
        saved = json.loads(json.dumps(original.to_dict()))
    assert saved == {"model_id": str(model.path), "model_kwargs": {"n_ctx": 256}, "max_tokens": 2}
    with LlamaCppModel.from_dict(saved) as rebuilt:
        assert rebuilt.generate(ask("Capital of France?"), max_tokens=50).text == "The capital"
        with pytest.raises(ContextOverflowError, match="holds 256"):
            rebuilt.generate(ask("hello " * 300))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "by_default"), [("SmolLM3-Q4.gguf", False), ("other.gguf", True)])
def test_thinking_is_off_by_default_only_for_smollm3(model, tmp_path, name, by_default):
    def prompt_tokens(**options):
        return renamed.generate(ask("Hi"), chat_template_kwargs=options).token_usage.input_tokens

    (tmp_path / name).symlink_to(model.path)
    settings = {"chat_template": THINKING_TEMPLATE, "n_ctx": 256, "n_threads": 1}
    with LlamaCppModel(tmp_path / name, settings, max_tokens=1) as renamed:
        assert prompt_tokens() == prompt_tokens(enable_thinking=by_default)
        assert prompt_tokens() != prompt_tokens(enable_thinking=not by_default)


def test_the_reading_of_a_long_prompt_is_reported_before_the_text(model):
    question = ask("hello " * 300 + "Capital of France?")
    *reading, first, _ = model.generate_stream(question, max_tokens=1)
    shares = [delta.prompt_progress for delta in reading]
    assert shares == sorted(set(shares))
    assert shares[0] < 0.2 < shares[1] < shares[-1] == 1
    assert first.content
    assert not any(delta.prompt_progress for delta in model.generate_stream(question, max_tokens=1))


def test_a_crash_costs_one_request(model):
    stream = model.generate_stream(ask("Hi"), max_tokens=8000, ignore_eos=True)
    next(stream)
    model._engine._process.kill()
    with pytest.raises(ModelError, match=r"llama\.cpp stopped: signal 9"):
        list(stream)
    assert model.generate(ask("Capital of France?"), max_tokens=2).text == "The capital"


def test_closing_ends_the_process_and_its_request(model):
    stream = model.generate_stream(ask("Hi"), max_tokens=8000, ignore_eos=True)
    next(stream)
    worker = model._engine._process.pid
    model.close()
    assert not psutil.pid_exists(worker)
    with pytest.raises(ModelError, match="cancelled"):
        list(stream)


def test_ctrl_c_ends_the_request_and_keeps_the_model(model):
    with script(BUSY, model.path, "read") as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=100) == ("The capital\n", "")
        assert process.returncode == 0


def test_exit_in_mid_reply_is_clean(model):
    with script(BUSY, model.path, "wait") as process:
        worker = int(process.stdout.readline())
        assert process.communicate("\n", timeout=100) == ("", "")
        assert process.returncode == 0
    assert not psutil.pid_exists(worker)


def test_a_killed_parent_leaves_no_process(model):
    with script(BUSY, model.path, "wait") as process:
        worker = psutil.Process(int(process.stdout.readline()))
    assert any(has_ended(worker) for _ in range(300))


def test_the_openai_adapter_talks_to_the_real_model_over_http(model):
    with script(SERVE, model.path) as server:
        address = server.stdout.readline().strip() + "/v1"
        remote = OpenAIModel("smol", api_base=address, api_key="test-key", temperature=0, max_tokens=6)
        question = ask("Capital of France?")
        for reply in remote.generate(question), agglomerate_stream_deltas(list(remote.generate_stream(question))):
            assert (reply.text, reply.finish_reason) == ("The capital of France is Paris", "length")
            assert (reply.token_usage.input_tokens, reply.token_usage.output_tokens) == (34, 6)
        assert remote.generate(question, stop_sequences=[" is"]).text == "The capital of France"
        with pytest.raises(ContextOverflowError) as overflow:
            remote.generate(ask("hello " * 600))
        assert overflow.value.limit == 512
        with pytest.raises(ModelAccessError):
            OpenAIModel("smol", api_base=address, api_key="wrong-key").generate(question)
