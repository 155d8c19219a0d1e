"""The real Hub client against a loopback stand-in."""

import errno
import os
import signal
import subprocess
import sys

import gguf
import huggingface_hub.constants
import numpy as np
import pytest
from llamacpp_hub import Hub, tiny_smollm2, tiny_smollm3

from ferrule.errors import ConfigurationError, ModelError
from ferrule_models_llamacpp import LlamaCppModel
from ferrule_models_llamacpp._cache import cached_gguf
from ferrule_models_llamacpp._source import parse_model_id

WEIGHTS = b"GGUF" + bytes(range(250)) * 8000
SMOLLM2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMOLLM3, READY = "HuggingFaceTB/SmolLM3-3B", "ggml-org/SmolLM3-3B-GGUF"
FETCH = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"  # a background job ignores it
    "from ferrule_models_llamacpp._cache import cached_gguf; from ferrule_models_llamacpp._source import HubSource;"
    "print(cached_gguf(HubSource('o/r', None)))"
)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    hub.repositories = {"o/r": {"m.gguf": WEIGHTS}, SMOLLM2: tiny_smollm2(), SMOLLM3: tiny_smollm3()}
    hub.repositories[READY] = {"SmolLM3-Q8_0.gguf": b"GGUF", "SmolLM3-Q4_K_M.gguf": WEIGHTS}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    constants = huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    assert huggingface_hub.hf_hub_url("o/r", "m.gguf").startswith(hub.url)
    yield hub
    hub.stop()


def fetch(model_id):
    return cached_gguf(parse_model_id(model_id))


def start_fetching():
    return subprocess.Popen([sys.executable, "-c", FETCH], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_the_size_comes_first_and_then_the_progress(hub, capfd):
    assert fetch("o/r").read_bytes() == WEIGHTS
    out, err = capfd.readouterr()
    assert out == ""
    assert err.startswith("Downloading o/r (2 MB), once")
    assert "100%" in err.splitlines()[-1]
    assert all(line.isprintable() and line for line in err[:-1].split("\n"))


def test_a_cached_model_needs_no_network(hub, capfd):
    first, requests = fetch("o/r"), hub.requests
    capfd.readouterr()
    assert (fetch("o/r"), hub.requests) == (first, requests)
    assert capfd.readouterr() == ("", "")


def test_a_deleted_file_is_fetched_again(hub):
    fetch("o/r").unlink()
    assert fetch("o/r").read_bytes() == WEIGHTS


def test_shards_stay_together(hub):
    hub.repositories["o/r"] = {f"q/m-0000{number}-of-00002.gguf": b"GGUF" for number in (2, 1)}
    first = fetch("o/r")
    assert first.name == "m-00001-of-00002.gguf"
    assert first.with_name("m-00002-of-00002.gguf").is_file()


def test_smollm2_is_converted_and_its_source_is_not_kept(hub, tmp_path):
    (tensor,) = gguf.GGUFReader(fetch(SMOLLM2)).tensors
    assert tensor.tensor_type.name == "Q8_0"
    np.testing.assert_allclose(gguf.dequantize(tensor.data, tensor.tensor_type), np.full((2, 32), 1.5), rtol=0.01)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_file_that_the_released_version_cached_is_used(hub, tmp_path):
    cached = tmp_path / "ferrule/models/HuggingFaceTB--SmolLM2-1.7B-Instruct@default/model-Q8_0.gguf"
    cached.parent.mkdir(parents=True)
    cached.write_bytes(WEIGHTS)
    assert (fetch(SMOLLM2), hub.requests) == (cached, 0)


def test_the_default_is_smollm3(hub):
    with pytest.raises(ConfigurationError, match="cannot be loaded"):  # the stand-in's file is no real model
        LlamaCppModel()
    assert hub.downloads == ["SmolLM3-Q4_K_M.gguf"]


def test_smollm3_comes_as_a_ready_file(hub):
    path, requests = fetch(SMOLLM3), hub.requests
    assert (path.read_bytes(), hub.downloads) == (WEIGHTS, ["SmolLM3-Q4_K_M.gguf"])
    assert (fetch(SMOLLM3), hub.requests) == (path, requests)


@pytest.mark.parametrize("status", [401, 403, 404])
@pytest.mark.parametrize("refused", [READY, f"{READY}/resolve"])
def test_smollm3_is_converted_once_where_the_ready_file_is_refused(hub, capfd, refused, status):
    hub.errors = {refused: status}
    path, requests = fetch(SMOLLM3), hub.requests
    assert path.name == "model-Q4_0.gguf"
    assert f"does not serve {READY}" in capfd.readouterr().err
    assert (fetch(SMOLLM3), hub.requests) == (path, requests)


def test_an_outage_does_not_start_the_larger_download(hub):
    hub.errors = {READY: 503}
    with pytest.raises(ModelError, match="cannot be reached"):
        fetch(SMOLLM3)
    assert hub.downloads == []


def test_smollm3_keeps_every_shard_its_template_and_its_code_tags(hub):
    model = gguf.GGUFReader(fetch(f"{SMOLLM3}:Q4_0"))
    assert {tensor.name: tensor.tensor_type.name for tensor in model.tensors} == {
        "token_embd.weight": "Q8_0",
        "blk.0.ffn_up.weight": "Q4_0",
    }
    for tensor in model.tensors:
        np.testing.assert_allclose(gguf.dequantize(tensor.data, tensor.tensor_type), np.full((2, 32), 1.5), rtol=0.01)
    fields = {name: field.contents() for name, field in model.fields.items()}
    assert (fields["general.architecture"], fields["tokenizer.chat_template"]) == ("smollm3", "{# ─ #}{{ messages }}")
    assert fields["tokenizer.ggml.tokens"] == ["a", "b", "<|im_end|>", "<code>"]
    assert fields["tokenizer.ggml.token_type"][2:] == [gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED]
    assert "onnx/model.onnx" not in hub.downloads


def test_weights_of_another_type_are_refused(hub):
    hub.repositories[SMOLLM2] = tiny_smollm2("F16")
    with pytest.raises(ConfigurationError, match="F16, and only bfloat16"):
        LlamaCppModel(SMOLLM2)


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (OSError(errno.ENOSPC, "full"), ModelError, "The disk is full"),
        (OSError("64 requested and 0 written"), ModelError, "The disk is full"),
    ],
)
def test_a_broken_off_conversion_keeps_only_the_download(hub, monkeypatch, tmp_path, fault, raised, message):
    def fail(*args):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(gguf.GGUFWriter, "write_tensor_data", fail)
        with pytest.raises(raised, match=message):
            LlamaCppModel(SMOLLM2)
    assert not list(tmp_path.rglob("*.gguf"))
    assert len(gguf.GGUFReader(fetch(SMOLLM2)).tensors) == 1
    assert hub.downloads.count("model.safetensors") == 1


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_leaves_no_broken_cache(hub, tmp_path, interruption):
    hub.gate.clear()
    with start_fetching() as process:
        assert hub.halfway.wait(60)
        os.kill(process.pid, interruption)
        assert process.communicate()[0] == ""
    hub.gate.set()
    assert fetch("o/r").read_bytes() == WEIGHTS
    assert not list(tmp_path.rglob("*.incomplete"))
    assert bytes_in(tmp_path) < len(WEIGHTS) + 10_000


def test_two_processes_download_once(hub):
    hub.gate.clear()
    with start_fetching() as first:
        assert hub.halfway.wait(60)
        with start_fetching() as second:
            said = second.stderr.readline()
            hub.gate.set()
            paths = {process.communicate()[0].strip() for process in (first, second)}
    assert said.startswith("Waiting for another process")
    assert paths == {str(fetch("o/r"))}
    assert hub.downloads == ["m.gguf"]


def test_a_model_too_large_for_the_disk_is_refused_before_the_download(hub):
    hub.claimed_size = 10**16
    with pytest.raises(ModelError, match=r"o/r needs [\d.]+ GB in .* free: make room"):
        LlamaCppModel("o/r")
    assert hub.downloads == []


def test_no_network_is_one_sentence(hub, capfd):
    hub.stop()
    with pytest.raises(ModelError, match=r"^\S+ cannot be downloaded, because the Hugging Face Hub cannot be reached"):
        LlamaCppModel()
    assert capfd.readouterr() == ("", "")


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        LlamaCppModel()


def test_an_unknown_repository_names_the_variable_and_not_the_token(hub):
    with pytest.raises(ConfigurationError, match=r"o/typo does not exist.*HF_TOKEN") as caught:
        LlamaCppModel("o/typo", token="hf_secret")
    assert "hf_secret" not in str(caught.value)


def test_a_cache_that_cannot_be_written_names_the_variable(hub, tmp_path):
    (tmp_path / "ferrule").write_text("in the way")
    with pytest.raises(ModelError, match=r"cannot be stored in .*XDG_CACHE_HOME"):
        LlamaCppModel("o/r")
