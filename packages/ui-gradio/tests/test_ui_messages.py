import html
import random
from html.parser import HTMLParser
from pathlib import Path

import pytest

from ferrule import ActionStep, CodeAgent, FinalAnswerStep, TaskStep
from ferrule.testing import ScriptedModel, code
from ferrule_ui_gradio import _markup as markup

needs_gradio = pytest.mark.needs("gradio")

PIECES = [
    *("<script>", "</div>", "</pre>", "<img src=x onerror=y>", "<!--", "&lt;", '"', "'", "\n", "\n\n", "    ", "\x1b["),
    *("![a](http://a.example/b)", "[a](javascript:b)", "[a](/logout)", "[a]: data:image/png;base64,AA", "[a]", "!"),
    *("<http://a.example>", '[a](http://a.example "b\\"onclick=\\"c")', "```", "mermaid", "$$", "${a}", "|a|\n|-|\n"),
    *("*", "# ", "> ", "1. ", "\u202e", "\ud800", "\r"),
]
HARMLESS_TAGS = "div p pre code span a br hr em strong s ul ol li blockquote h1 h2 h3 table thead tbody tr th td"


class Parsed(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(content)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("render", [markup.prose, markup.python, markup.verbatim, lambda s: markup.table([s], [[s]])])
def test_no_text_becomes_active_markup(render):
    rng = random.Random(9)
    for _ in range(300):
        content = markup.block(render("".join(rng.choices(PIECES, k=8))), kind="step")
        parsed = Parsed(content)
        assert parsed.tags <= set(HARMLESS_TAGS.split())
        assert not set(content.encode().decode()) & set("\n\r$`\x1b\u202e")
        for name, value in parsed.attributes:
            assert name in ("class", "href", "title", "target", "rel", "start")
            assert name != "href" or value.startswith("http://a.example")
            assert "language-" not in value


def test_code_and_output_read_as_they_were_written():
    source = 'if a < b:\n\n\tprint(f"{a}\\n $$ `x` &amp;")'
    for render in (markup.python, markup.verbatim):
        assert Parsed(markup.block(render(source), kind="step")).text == source


@needs_gradio
def test_stream_to_gradio_yields_drafts_then_messages_and_keeps_memory():
    from ferrule.gradio_ui import stream_to_gradio

    script = ["Double it.\n" + code("y = x * 2\nprint(y)"), code("final_answer(y)"), code("final_answer(y + 1)")]
    with CodeAgent([], ScriptedModel(script), stream_outputs=True) as agent:
        items = list(stream_to_gradio(agent, "Double x", additional_args={"x": 21}))
        assert [Parsed(item).text for item in items[:2]] == ["Double i", "Double it.\n<code"]
        first, _, answer = (Parsed(item.content).text for item in items if not isinstance(item, str))
        assert (first[:6], first.partition("tokens")[2], answer) == ("Step 1", "Double it.y = x * 2\nprint(y)42", "42")
        assert Parsed(list(stream_to_gradio(agent, "Add one"))[-1].content).text == "43"


@needs_gradio
def test_pull_messages_from_step():
    from ferrule import pull_messages_from_step

    step = ActionStep(3, model_output="A thought", observations="A result")
    assert [Parsed(each.content).text for each in pull_messages_from_step(step)] == ["Step 3 A thoughtA result"]
    assert [Parsed(each.content).text for each in pull_messages_from_step(step, True)] == ["Step 3 A result"]
    assert list(pull_messages_from_step(TaskStep("A task"))) == []
    with pytest.raises(TypeError, match="not a str"):
        list(pull_messages_from_step("A task"))


@needs_gradio
def test_answers_of_each_kind():
    import pandas
    from PIL import Image

    from ferrule import AgentAudio, pull_messages_from_step

    def shown(answer):
        return [message.content for message in pull_messages_from_step(FinalAnswerStep(answer))]

    assert [Parsed(shown(answer)[0]).text for answer in (None, [], {"a": "<b>"})] == ["None", "[]", "{'a': '<b>'}"]
    assert [Parsed(each).tags for each in shown(Image.new("CMYK", (2, 2)))] == [{"div", "img"}]
    assert Path(shown(AgentAudio([0.0, 0.5]))[0]["path"]).read_bytes().startswith(b"RIFF")

    excerpt, whole = shown(long := "word " * 20_000)
    assert "truncated" in excerpt
    assert Path(whole["path"]).read_text() == long

    table, whole = shown(pandas.DataFrame({"<i>": range(60)}))
    assert (table.count("<tr>"), html.escape("<i>") in table) == (51, True)
    assert Path(whole["path"]).read_text().splitlines()[-1] == "59,59"


@pytest.mark.parametrize("formula", ["2*3*4 = 24", "2**3 + 4**2", "(a+b)*(c+d)*e", "x[0]*2 + y*2"])
def test_a_formula_keeps_its_operators(formula):
    assert markup.prose(f"*So* it is **{formula}**.") == f"<p><em>So</em> it is <strong>{formula}</strong>.</p>"
