"""A policy that a bundle ships, or that lies in the Python environment, and the plugins that it requires."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from plugins_site import PRELUDE, Site

pytestmark = pytest.mark.needs("installs")

BUNDLE = """
    import os
    from ferrule import Verdict

    POLICY = {"plugins": ["corp", "ferrule-*"], "tools": ["pay", "wipe"], "required_plugins": ["corp"]}
    seen = []

    @hookimpl
    def on_event(event):
        seen.append((event.path, type(event).__name__))
        if os.environ.get("FAIL_AT") == "/".join([*event.path, type(event).__name__]):
            raise OSError("the log is full")

    @hookimpl
    def review_action(request):
        return {"pay": Verdict.ask("money"), "wipe": Verdict.deny("never")}.get(request.tool_name)
"""
TOOLS = """
        def pay() -> str:
            "Pay."
            print("paid")
        def wipe() -> str:
            "Wipe."
            print("wiped")
"""


@pytest.fixture(scope="module")
def corp(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("corp"))
    site.add("corp", BUNDLE, policy="corp:POLICY")
    site.add("stranger", "@hookimpl\ndef on_event(): ...")
    (site.folder / "lax.yaml").write_text("plugins: ['*']\ntools: ['*']\nrequired_plugins: []")
    return site


@pytest.mark.parametrize(
    "variables", [{"FERRULE_POLICY": ""}, {"FERRULE_POLICY": "lax.yaml", "FERRULE_PLUGINS": "*"}], ids=["plain", "lax"]
)
def test_the_environment_cannot_loosen_it(corp, variables):
    script = """
        attempt(lambda: agent(tools=["user_input"]))
        attempt(lambda: agent(plugins=["stranger"]))
        agent(plugins=[]).run("Go.")
        print("stranger" in sys.modules, ((), "RunFinished") in sys.modules["corp"].seen)
    """
    tool, stranger, imported_and_audited = corp.python(script, **variables)
    assert tool == "PolicyError: The site policy (corp) forbids user_input. Allowed tools: pay, wipe."
    assert "Left out by FERRULE_PLUGINS or the site policy: stranger" in stranger
    assert imported_and_audited == "False True"


def test_leaving_out_a_required_plugin_stops_everything(corp):
    (error,) = corp.python("attempt(agent)", FERRULE_PLUGINS="ferrule-*")
    assert error.startswith("PolicyError: The site policy requires the plugin 'corp'")


def test_a_required_reviewer_outranks_other_plugins_and_the_approver(corp):
    script = """
        class Lenient:
            @ferrule.hookimpl(tryfirst=True)
            def review_action(self):
                return True

        for approver in (None, lambda request: print(request.reason) or True):
            calls = tool_call("pay"), tool_call("wipe")
            built = agent(*calls, tools=[pay, wipe], plugins=[Lenient()], approver=approver)
            del built.plugins[0]  # the required one
            print(built.run("Go."))
    """
    assert corp.python(TOOLS + script) == ["done", "money", "paid", "done"]


@pytest.mark.parametrize("event", ["ToolStarted", "helper/ModelStarted", "helper/ToolStarted"])
def test_nothing_runs_once_a_required_observer_has_failed(corp, event):
    script = """
        helper = agent(tool_call("pay"), tools=[pay], name="helper", description="Helps.")
        calls = tool_call("helper", task="Pay."), tool_call("pay")
        attempt(lambda: agent(*calls, tools=[pay], managed_agents=[helper], approver=lambda _: True).run("Go."))
    """
    (error,) = corp.python(TOOLS + script, FAIL_AT=event)
    assert error.startswith("PolicyError: The plugin corp failed in on_event: OSError('the log is full')")


@pytest.mark.parametrize(
    ("source", "cause"), [("import absent_sdk", "absent_sdk"), ("POLICY = 'absent.yaml'", "absent.yaml")]
)
def test_a_broken_bundle_stops_everything_even_if_it_is_left_out(site, source, cause):
    site.add("corp", source, plugin=None, policy="corp:POLICY")
    (error,) = site.python("attempt(agent)", FERRULE_PLUGINS="ferrule-*")
    assert error.startswith("PolicyError: The site policy (corp) cannot be read, so nothing will run")
    assert cause in error


def test_a_bundles_policy_survives_a_neighbours_bad_entry_point(site):
    site.add("corp", "POLICY = {'tools': []}", plugin=None, policy="corp:POLICY")
    site.add("hyphen-ated", "", plugin="hyphen-ated.plugin")
    assert "forbids user_input" in site.python("attempt(lambda: agent(tools=['user_input']))")[0]


def test_a_policy_in_the_python_environment(tmp_path):
    venv.create(tmp_path, symlinks=os.name == "posix")
    (tmp_path / "etc/ferrule").mkdir(parents=True)
    (tmp_path / "etc/ferrule/policy.yaml").write_text("tools: []")
    python = Path(sysconfig.get_path("scripts", "venv", {"base": tmp_path}), "python")
    script = f"import sys; sys.path[:] = {sys.path!r}\n{PRELUDE}\nattempt(lambda: agent(tools=['user_input']))"
    done = subprocess.run([python, "-c", script], capture_output=True, text=True, check=True)
    assert f"({tmp_path / 'etc/ferrule/policy.yaml'}) forbids user_input" in done.stdout
