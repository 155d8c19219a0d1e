import pytest

from ferrule.errors import ConfigurationError
from ferrule.models import MODEL_REGISTRY, load_model
from ferrule_models_llamacpp import LlamaCppModel
from ferrule_models_llamacpp._source import HubSource, parse_model_id

FILES = [
    "README.md",
    "mmproj-f16.gguf",
    "m-f16.gguf",
    "m-bf16.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
]
SHARDS = sorted(FILES[-2:])


@pytest.mark.parametrize("name", ["local", "llamacpp", "LlamaCppModel"])
def test_it_is_registered(name):
    assert MODEL_REGISTRY[name] is LlamaCppModel


@pytest.mark.parametrize(
    ("model_id", "chosen"),
    [
        ("o/r", ["m-Q4_K_M.gguf"]),
        ("o/r:q4_k_m", ["m-Q4_K_M.gguf"]),
        ("o/r:UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        ("o/r:F16", ["m-f16.gguf"]),
        ("o/r:m-bf16.gguf", ["m-bf16.gguf"]),
        ("o/r/m-bf16.gguf", ["m-bf16.gguf"]),
        ("o/r:Q8_0", SHARDS),
        ("o/r/Q8_0/m-Q8_0-00001-of-00002.gguf", SHARDS),
    ],
)
def test_a_name_chooses_its_files(model_id, chosen):
    assert parse_model_id(model_id).choose(FILES) == chosen


def test_the_only_model_needs_no_selector():
    assert HubSource("o/r", None).choose(["mmproj.gguf", "odd.gguf"]) == ["odd.gguf"]


@pytest.mark.parametrize(
    ("model_id", "files", "message"),
    [
        ("o/r:Q2_K", FILES, "no GGUF file for 'Q2_K'.*m-Q4_K_M.gguf"),
        ("o/r", ["a.gguf", "b.gguf"], "several GGUF files.*a.gguf, b.gguf"),
        ("o/r", ["model.safetensors"], "no GGUF file.*transformers:o/r"),
    ],
)
def test_a_name_that_chooses_nothing_says_what_there_is(model_id, files, message):
    with pytest.raises(ConfigurationError, match=message):
        parse_model_id(model_id).choose(files)


@pytest.mark.parametrize(
    ("model_id", "message"),
    [
        ("missing.gguf", "is not a file"),
        ("models/missing.gguf", "is not a file"),
        ("models/old/missing.gguf", "is not a file"),
        ("../o/r", "is not a file"),
        ("llama3", "OWNER/REPOSITORY"),
        ("models/old", "is a directory"),
        ("page.gguf", "is not a GGUF file"),
    ],
)
def test_a_wrong_path_is_not_looked_for_on_the_hub(model_id, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models/old").mkdir(parents=True)
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(ConfigurationError, match=message):
        parse_model_id(model_id)


def test_a_damaged_file_gives_the_reason_of_llama_cpp(tmp_path, capfd):
    (tmp_path / "half.gguf").write_bytes(b"GGUF\x03\0\0\0")
    with pytest.raises(ConfigurationError, match=r"half.gguf cannot be loaded.*failed to read"):
        load_model(f"local:{tmp_path}/half.gguf")
    assert capfd.readouterr() == ("", "")


def test_a_missing_system_library_is_named(tmp_path, monkeypatch):
    (tmp_path / "xllamacpp.py").write_text("raise ImportError('libgomp.so.1: cannot open shared object file')")
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match=r"^llama\.cpp cannot be imported .* package libgomp1"):
        LlamaCppModel(tmp_path / "m.gguf")


@pytest.mark.parametrize("setting", [{"n_ctz": 1}, {"n_ctx": "big"}, {"n_threads": "all"}])
def test_a_wrong_setting_is_named(setting, tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    with pytest.raises(ConfigurationError, match=f"no setting {next(iter(setting))} that takes"):
        LlamaCppModel(tmp_path / "m.gguf", model_kwargs=setting)
