"""Signing in, against the SDK's authorization server."""

import json
import os
import socket
import stat
import subprocess
import sys
import threading
import traceback
import webbrowser
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp.shared.auth import OAuthClientInformationFull
from mcp_guarded_server import guarded
from mcp_servers import agent_of

from ferrule import MCPClient, ToolCallingAgent, load_agent
from ferrule.errors import ConfigurationError
from ferrule.testing import ScriptedModel
from ferrule_tools_mcp import MCPCallError


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def browser(monkeypatch):
    """It follows each redirect after `delay` seconds."""

    def visit(url):
        threading.Event().wait(visit.delay)
        httpx2.get(url, follow_redirects=True)

    visit.delay = 0
    monkeypatch.setattr(webbrowser, "get", lambda: None)
    monkeypatch.setattr(webbrowser, "open", visit)
    return visit


def without_browser(home):
    return {"PATH": "", "XDG_DATA_HOME": str(home), "HOME": str(home)}


def test_one_sign_in_serves_later_clients_and_is_refreshed(browser, home):
    with guarded() as (url, accounts):
        with MCPClient({"url": url, "oauth": True}) as (whoami, _):
            client_id = whoami()
        with MCPClient({"url": url, "auth": "oauth"}) as (whoami, _), ThreadPoolExecutor(8) as threads:
            assert accounts.grants == ["code"]
            accounts.access.clear()
            assert set(threads.map(lambda _: whoami(), range(8))) == {client_id}
            assert accounts.grants == ["code", "refresh"]
            accounts.access.clear()
            accounts.refresh.clear()
            assert whoami()
    assert accounts.grants == ["code", "refresh", "code"]
    (file,) = (home / "ferrule" / "mcp").iterdir()
    assert os.name != "posix" or [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]


@pytest.mark.needs("time for a deadline to pass")
def test_the_time_to_sign_in_is_not_the_servers(browser):
    browser.delay = 4.1
    with guarded() as (url, _), MCPClient({"url": url, "oauth": True}, connect_timeout=4) as (whoami, _):
        assert whoami()


def test_a_registered_client_from_a_config_file(browser, home):
    with guarded(registration=False) as (url, accounts), socket.create_server(("127.0.0.1", 0)) as spare:
        with pytest.raises(ConfigurationError, match=r'Register an application at http.*"client_id"'):
            MCPClient({"url": url, "oauth": True})
        redirect = f"http://127.0.0.1:{spare.getsockname()[1]}/done"
        spare.close()
        accounts.clients["123"] = OAuthClientInformationFull(
            client_id="123", redirect_uris=[redirect], token_endpoint_auth_method="none", scope="read write"
        )
        (path := home / "agent.yaml").write_text(
            f"mcp_servers:\n  wiki:\n    url: {url}\n    oauth:\n      client_id: 123\n"
            f"      scopes: read write\n      redirect_uri: {redirect}\n"
        )
        with load_agent(path, model=ScriptedModel([])) as agent:
            assert agent.tools["whoami"]() == "123 read write"


def test_a_service_needs_no_user(home, monkeypatch):
    with guarded() as (url, accounts):
        oauth = {"grant": "client_credentials", "clientId": "robot", "clientSecret": "${SECRET}", "issuer": url[:-4]}
        (path := home / "mcp.json").write_text(json.dumps({"mcpServers": {"wiki": {"url": url, "oauth": oauth}}}))
        monkeypatch.setenv("SECRET", "wrong-secret")
        with pytest.raises(ConfigurationError, match=r'invalid_client.*Check its "oauth" settings') as refusal:
            MCPClient(path)
        monkeypatch.setenv("SECRET", "right-secret")
        with MCPClient(path) as (whoami, _):
            assert whoami() == "robot"
    assert "wrong-secret" not in "".join(traceback.format_exception(refusal.value))
    assert not (home / "ferrule").exists()
    assert accounts.grants == ["service"]


def test_without_anyone_to_ask_it_fails_at_once():
    with guarded() as (url, _):
        with pytest.raises(ConfigurationError, match=r'HTTP 401.*"oauth": true'):
            MCPClient(url)
        with pytest.raises(ConfigurationError, match=r"no browser or terminal.*once in a terminal"):
            MCPClient({"url": url, "oauth": {"browser": False}})


@pytest.mark.needs("the extra hub")
def test_no_token_is_in_errors_stores_or_saved_agents(browser, home):
    calls = [("blab", {"in_protocol": each}) for each in (True, False)]
    with guarded() as (url, accounts), MCPClient({"url": url, "oauth": True}) as tools:
        agent = agent_of(ToolCallingAgent, tools, *calls, store=f"sqlite:///{home}/runs.db")
        assert "I dislike ***" in agent.run("Talk.")
        with pytest.raises(MCPCallError) as failure:
            tools[1](True)
        with pytest.warns(UserWarning, match="whoami") as warned:
            agent.save(home / "saved")
    written = [each.read_bytes().decode("latin-1") for each in (*home.glob("runs.db*"), *home.glob("saved/*.*"))]
    text = "".join([*written, *traceback.format_exception(failure.value), str(warned[0].message)])
    assert all(words in "".join(written) for words in ("I dislike", "max_steps"))
    assert not any(token in text for token in accounts.issued)


@pytest.mark.needs("a terminal and three interpreters with the SDK")
def test_a_machine_without_a_browser_and_processes_that_share_an_expired_token(home):
    import pexpect

    with guarded() as (url, accounts):
        server = {"url": url, "oauth": True}
        source = f"from ferrule import MCPClient; print('I am', MCPClient({server}).get_tools()[0]())"
        terminal = pexpect.spawn(
            sys.executable, ["-c", source], env=without_browser(home), encoding="utf-8", timeout=120
        )
        terminal.expect(r"(http://\S+/authorize\S+)\r\n.*Paste")
        address = httpx2.get(terminal.match[1]).headers["location"]
        terminal.sendline("http://[wrong")
        terminal.expect("That is not the address")
        terminal.sendline(address)
        terminal.expect("I am")
        terminal.close()

        accounts.access.clear()
        options = {"env": without_browser(home), "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen([sys.executable, "-c", source], **options) for _ in range(2)]
        assert [each.communicate()[0][:4] for each in processes] == ["I am", "I am"]
    assert accounts.grants == ["code", "refresh"]
