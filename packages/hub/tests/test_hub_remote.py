"""The real huggingface_hub, against a stand-in on loopback."""

import hub_sample_tools as samples
import pytest
from hub_helpers import DATA, everything_in
from hub_standin import TOKEN, Hub, Space
from huggingface_hub import constants, snapshot_download

from ferrule import CodeAgent, ConfigurationError, OpenAIModel, Tool, ToolCollection, load_tool


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = Hub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    yield server
    server.stop()


def test_an_agent_goes_up_in_one_commit_and_comes_back_the_same(hub, tmp_path):
    agent = CodeAgent.from_folder(DATA / "format-1")
    url = agent.push_to_hub("crew", "Set sail", private=True, token=TOKEN)
    agent.save(tmp_path / "local")
    space = hub.spaces["me/crew"]
    assert (url, space.messages) == (f"{hub.url}/spaces/me/crew/commit/{space.branches['main']}", ["Set sail"])
    uploaded = {name: body.decode() for name, body in space.files().items() if name != "README.md"}
    assert uploaded == everything_in(tmp_path / "local")

    assert CodeAgent.from_hub("me/crew", TOKEN, trust_remote_code=True).to_dict() == agent.to_dict()
    assert not [path for path in hub.requests if path.endswith(("app.py", "README.md"))]
    with pytest.raises(ConfigurationError, match="check its name, and that token= or HF_TOKEN"):
        CodeAgent.from_hub("me/crew", trust_remote_code=True, cache_dir=tmp_path / "a stranger's")


def test_a_pull_request_leaves_main_alone_and_a_revision_can_be_named(hub):
    CodeAgent([], OpenAIModel("gpt-x"), max_steps=1).push_to_hub("me/crew", token=TOKEN)
    CodeAgent([], OpenAIModel("gpt-x"), max_steps=2).push_to_hub("me/crew", token=TOKEN, create_pr=True)

    def steps(**options):
        return CodeAgent.from_hub("me/crew", trust_remote_code=True, **options).max_steps

    assert (steps(), steps(revision="refs/pr/1"), steps(max_steps=3)) == (1, 2, 3)
    with pytest.raises(ConfigurationError, match="no such revision"):
        steps(revision="v9")
    hub.requests.clear()
    assert (steps(local_files_only=True), hub.requests) == (1, [])


def test_a_space_that_smolagents_pushed_loads_directly_and_from_the_cache(hub):
    hub.spaces["them/crew"] = space = Space()
    space.commit({name: text.encode() for name, text in everything_in(DATA / "smolagents-1.26").items()})
    direct = CodeAgent.from_hub("them/crew", trust_remote_code=True)
    cached = CodeAgent.from_folder(snapshot_download("them/crew", repo_type="space"))
    assert [agent.managed_agents["mate"].tools["knots"](10) for agent in (direct, cached)] == [5.4, 5.4]


def test_tools_and_collections(hub):
    samples.Knots(3).push_to_hub("me/knots", token=TOKEN)
    samples.factorial.push_to_hub("me/factorial", token=TOKEN)
    hub.collections["me/kit-1"] = [("space", "me/knots"), ("model", "me/weights"), ("space", "me/factorial")]
    assert Tool.from_hub("me/knots", trust_remote_code=True)(11) == 5.94
    assert load_tool("me/knots", trust_remote_code=True, digits=0, revision="main")(11) == 6
    tools = ToolCollection.from_hub("me/kit-1", trust_remote_code=True).tools
    assert [(each.name, each(3)) for each in tools] == [("knots", 1.62), ("factorial", 6)]
    with pytest.raises(ConfigurationError, match="if it holds a tool, use load_tool"):
        CodeAgent.from_hub("me/knots", trust_remote_code=True)
    with pytest.raises(ConfigurationError, match="collection 'me/none' cannot be read"):
        ToolCollection.from_hub("me/none", trust_remote_code=True)


@pytest.mark.parametrize("load", [CodeAgent.from_hub, Tool.from_hub, load_tool, ToolCollection.from_hub])
@pytest.mark.parametrize("options", [{}, {"trust_remote_code": "false"}])
def test_nothing_is_fetched_without_trust(hub, load, options):
    with pytest.raises(ConfigurationError, match="pass trust_remote_code=True"):
        load("me/anything", **options)
    assert hub.requests == []


def test_a_private_push_never_lands_in_a_public_space(hub):
    samples.factorial.push_to_hub("me/tool", token=TOKEN)
    with pytest.raises(ConfigurationError, match="exists and is public"):
        samples.Knots().push_to_hub("me/tool", private=True, token=TOKEN)
    assert len(hub.spaces["me/tool"].messages) == 1


def test_failures_say_what_to_do(hub):
    with pytest.raises(ConfigurationError, match=r"cannot be written \(HTTP 401\).*HF_TOKEN"):
        samples.factorial.push_to_hub("me/tool", token="hf_wrong")
    with pytest.raises(ConfigurationError, match='write its name as "owner/name"'):
        load_tool("a/b/../c", trust_remote_code=True)
    hub.spaces["me/app"] = Space()
    hub.spaces["me/app"].commit({"app.py": b""})
    with pytest.raises(ConfigurationError, match=r"has no tool\.py.*Tool\.from_space"):
        load_tool("me/app", trust_remote_code=True)
    hub.stop()
    with pytest.raises(ConfigurationError, match="is unreachable"):
        samples.factorial.push_to_hub("me/tool", token=TOKEN)
    with pytest.raises(ConfigurationError, match="is unreachable"):
        load_tool("me/other", trust_remote_code=True)
