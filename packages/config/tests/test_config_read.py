import json
import os
import random

import pytest
import yaml

from ferrule.errors import ConfigurationError
from ferrule_config import read_config

PLAIN = "model: openai:m\nmax_steps: 5\ninstructions: |\n  Grüß 🙂\n\n  Be brief.\nimports:\n  - csv\n"
SETTINGS = {"model": {"name": "openai:m"}, "max_steps": 5, "instructions": "Grüß 🙂\n\nBe brief.\n", "imports": ["csv"]}
SAVED = {
    "plain": PLAIN,
    "markers": f"%YAML 1.2\n---\n# Ours\n{PLAIN}...\n",
    "empty second document": f"{PLAIN}---\n",
    "indented": "".join(f"  {line}\n" for line in PLAIN.splitlines()),
    "empty keys": f"{PLAIN}tools:\nstore: null",
    "json": json.dumps(SETTINGS),
    "json with tabs": json.dumps(SETTINGS, indent="\t", ensure_ascii=False),
    "json without spaces": json.dumps(SETTINGS, separators=(",", ":")),
}


def error_for(path):
    with pytest.raises(ConfigurationError) as caught:
        read_config(path)
    return str(caught.value).removeprefix(f"{path}, ")


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_read_alike(write, form):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for line_end in ("\n", "\r\n", "\r", "\r\r\n"):
            assert read_config(write(SAVED[form].replace("\n", line_end).encode(encoding))) == SETTINGS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_lines_are_counted_alike(write, encoding, line_end):
    path = write(f"model: m{line_end * 3}max_step: 1".encode(encoding))
    assert error_for(path) == "line 4: 'max_step' is not a known key. Did you mean 'max_steps'?"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Max-Steps: 1", "line 2: 'Max-Steps' is not a known key. Did you mean 'max_steps'?"),
        ("zzz: 1", "line 2: 'zzz' is not a known key. The keys are type, name, description, model,"),
        ("executor_type: docker", "line 2: 'executor_type' is not a known key. Did you mean 'executor', or an option"),
        ("budget:\n  token: 1", "line 3: 'token' is not a known key. Did you mean 'tokens'?"),
        ("managed_agents:\n- name: a\n  tols: []", "line 4: 'tols' is not a known key. Did you mean 'tools'?"),
        ("executor:\n  nmae: local", "line 3: 'nmae' is not a known key. Did you mean 'name'?"),
        ("executor:\n  network: no", "line 2: executor needs the key `name` beside its options."),
        ("mcp_servers:\n  a:\n    command: x\n    arg: [y]", "line 5: 'arg' is not a known key. Did you mean 'args'?"),
        ("mcp_servers:\n  a: {args: []}", "line 3: The MCP server 'a' needs `command` or `url`."),
        ("max_steps: many", "line 2: max_steps must be an integer, not 'many'."),
        ("max_steps: '5'", "line 2: max_steps must be an integer, not the text '5': remove the quotes."),
        ("max_steps: 2.5", "line 2: max_steps must be an integer, not '2.5'."),
        ("max_steps: true", "line 2: max_steps must be an integer, not 'true'."),
        ("max_steps: -1", "line 2: max_steps must be at least 0, not -1."),
        ("max_steps: " + "9" * 5000, "line 2: max_steps must be an integer, not '999"),
        ("budget: {cost: 0}", "line 2: cost must be above 0, not 0."),
        ("budget: {cost: .nan}", "line 2: cost must be a number, not '.nan'."),
        ("budget: 100", "line 2: budget must be a mapping of keys to values, not '100'."),
        ("review_code: maybe", "line 2: review_code must be true or false, not 'maybe'."),
        ("tools: web_search", "line 2: tools must be a list, such as [a, b], not 'web_search'."),
        ("tools:\n- a\n-", "line 4: Each item of tools must be text or a mapping of keys to values, not empty."),
        ("instructions: [a]", "line 2: instructions must be text, not a list."),
        ("\nmodel: other", "line 3: The key 'model' is given twice, first on line 1: remove one."),
        ("store: ${FIXTURE_URI}", "line 2: The environment variable FIXTURE_URI is not set: set it, or give a"),
        ("---\nmodel: other", "line 3: A second document starts here"),
        ("tools:\n\t- a", "line 3: This is not valid YAML: found character '\\t' that cannot start any token. Use spa"),
        ("name: 'open\n\n", "line 2: This is not valid YAML: found unexpected end of stream."),
        ("instructions: Note: be brief", "line 2: This is not valid YAML: mapping values are not allowed here."),
        ("imports: [${A}]", "line 2: This is not valid YAML: expected ',' or ']', but got '{'. Inside brackets"),
        ('store: "C:\\Users"', "line 2: This is not valid YAML: expected escape sequence of 8 hexadecimal numbers"),
        ('name: "\\UFFFFFFFF"', "line 2: This is not valid YAML"),
        ("instructions: {{ task }}", "line 2: A key must be text."),
        ("name: \x1b[2J", "line 2: Remove the control character '\\x1b'."),
        ('"\\e[2J": 1', "line 2: '\\x1b[2J' is not a known key."),
        ("name: !!python/object/apply:os.getcwd []", "line 2: The YAML tag 'tag:yaml.org,2002:python/object/apply"),
        ("tools: &loop [*loop]", "line 2: The alias *loop has no finished &loop above it."),
        ("budget:\xa01\nname: a", "line 2: This is not valid YAML: could not find expected ':'. Replace the no-break"),
        ("<<: 1", "line 2: << takes the alias of a mapping"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_gets_its_line_and_its_fix(write, text, message):
    assert error_for(write(f"model: m\n{text}"))[: len(message)] == message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "# Nothing\n", "line 1: The file has no settings."),
        ("a.yaml", "- model", "line 1: The file must be a mapping of keys to values, not a list."),
        ("a.yaml", b"model: m\nname: caf\xe9", "line 2: This is not UTF-8 or UTF-16 text"),
        ("a.json", '{\n"model": "m"\n"name": "a"}', "line 3: This is not valid JSON: Expecting ',' delimiter."),
        ("a.json", '{\n"model": "m",\n"model": "n"}', "line 3: The key 'model' is given twice"),
        ("a.json", '{\n\t"max_step": 1}', "line 2: 'max_step' is not a known key. Did you mean 'max_steps'?"),
    ],
)
def test_a_file_that_is_wrong_as_a_whole(write, name, content, message):
    assert error_for(write(content, name))[: len(message)] == message


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_a_file_that_cannot_be_opened(folder, name):
    assert error_for(folder / name).startswith(f"The config file {folder / name} cannot be read: ")


def aliases(levels, first="[x]"):
    rows = (f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels))
    return "\n".join([f"options:\n  a0: &a0 {first}", *rows])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 256_001, "256,000 bytes"),
        ("options: {a: " + "[" * 40 + "]" * 40 + "}", "32 levels"),
        ("[" * 200_000, "32 levels"),
        ("options:\n  a0: &a0 []\n" + "".join(f"  a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40)), "32 levels"),
        (aliases(12), "20,000 values"),
        (aliases(4, "x" * 10_000), "2,000,000 characters"),
    ],
    ids=["size", "depth", "unclosed", "depth by aliases", "aliases", "aliases of text"],
)
def test_limits(write, text, limit):
    assert limit in error_for(write(text))


def test_aliases_and_merges_within_the_limits(write):
    text = "managed_agents:\n- &first {name: a, max_steps: 2}\n- {<<: *first, name: b}\n- *first"
    assert read_config(write(text))["managed_agents"] == [{"name": name, "max_steps": 2} for name in "aba"]


def test_values_keep_the_type_that_their_key_wants(write):
    text = (
        "name: no\ndescription: 1.10\nmodel: {name: m, day: 2025-01-02, zip: 01234, top_p: 1e-1, a: off, b: '1', c: }"
    )
    options = {"day": "2025-01-02", "zip": "01234", "top_p": 0.1, "a": False, "b": "1", "c": None}
    assert read_config(write(text)) == {"name": "no", "description": "1.10", "model": {"name": "m", **options}}


class TestVariables:
    @pytest.mark.parametrize("secret", ["123", "true", "a: [b]\nmax_steps: 0", "${HOME}", "\\1 # x", ""])
    def test_what_one_holds_stays_text(self, write, monkeypatch, secret):
        monkeypatch.setenv("SECRET", secret)
        settings = read_config(write("model:\n  name: m\n  api_key: ${SECRET}\n  other: ${SECRET}"))
        assert settings == {"model": {"name": "m", "api_key": secret, "other": secret}}

    def test_numbers_defaults_and_escapes(self, write, monkeypatch):
        monkeypatch.setenv("STEPS", "7\n")
        monkeypatch.setenv("EMPTY", "")
        text = "max_steps: ${STEPS}\nreview_code: ${NOT_SET:-yes}\ninstructions: ${EMPTY:-a} $${STEPS} $5"
        assert read_config(write(text)) == {"max_steps": 7, "review_code": True, "instructions": "a ${STEPS} $5"}

    def test_a_key_without_braces_is_not_sent_as_it_is(self, write):
        message = error_for(write("model:\n  name: m\n  api_key: $FIXTURE_KEY"))
        assert message == "line 3: Put the variable's name in braces: ${FIXTURE_KEY}."

    def test_those_of_ignored_keys_need_not_be_set(self, write):
        assert read_config(write("store: ${NOT_SET}\nname: a"), ignore=["store"]) == {"name": "a"}
        path = write("model:\n  type: m\n  api_key: ${NOT_SET}\nexecutor: e")
        assert read_config(path, ["model.*", "executor.*"]) == {"model": {"name": "m"}, "executor": {"name": "e"}}

    @pytest.mark.parametrize(
        "text",
        ["max_steps: ${SECRET}", "model: {name: m, api_key: s3cret", "s3cret", "executor: {name: a, env: s3cret}"],
    )
    def test_errors_show_no_secret(self, write, monkeypatch, text):
        monkeypatch.setenv("SECRET", "s3cret")
        assert "s3cret" not in error_for(write(text))


def test_paths_are_relative_to_the_file(write, folder):
    write("model: local:./m.gguf\nstore: sqlite:///runs.db\nexecutor: {name: a, read: [../in, ~/x], folder: .}")
    assert read_config(f"{folder.name}/test.yaml") == {
        "model": {"name": f"local:{folder / 'm.gguf'}"},
        "store": f"sqlite:///{folder / 'runs.db'}",
        "executor": {
            "name": "a",
            "read": [str(folder.parent / "in"), os.path.expanduser("~/x")],
            "folder": str(folder),
        },
    }


def test_any_text_survives_both_formats(write):
    generator = random.Random(1)
    pieces = [*" \t\n\r\"'\\#:-[]{}&*!|>%@`,\x00\x1b\x7f\x85\xa0\u2028\ufeffé🙂", "null", "1", "---"]
    for _ in range(150):
        settings = {"instructions": "".join(generator.choices(pieces, k=generator.randint(0, 8)))}
        for text in (json.dumps(settings), json.dumps(settings, ensure_ascii=False), yaml.safe_dump(settings)):
            assert read_config(write(text)) == settings, text


def test_a_damaged_file_loads_or_gets_an_error_with_its_place(write, folder):
    generator, original, outcomes = random.Random(2), (folder / "team.yaml").read_bytes(), []
    for _ in range(300):
        cut = generator.randrange(len(original))
        noise = bytes(generator.choices(b" \n\t\"'\\:-[]{}&*!|>%$?,\xff\x00", k=generator.randint(0, 3)))
        path = write(original[:cut] + noise + original[cut + generator.randint(0, 20) :])
        try:
            outcomes.append(type(read_config(path)).__base__)
        except ConfigurationError as error:
            outcomes.append(str(error).startswith(f"{path}, line "))
    assert set(outcomes) == {dict, True}
