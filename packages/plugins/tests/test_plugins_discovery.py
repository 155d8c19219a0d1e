"""Discovery and the allow-list, with distributions that are really built and installed."""

import json

import pytest
from plugins_site import Site

pytestmark = pytest.mark.needs("installs")

GOOD = """
    def greet(name: str) -> str:
        "Greet."
        return f"Hello, {name}"

    @hookimpl
    def register_tools():
        return {"greeter": lambda: greet, "shared": lambda: greet}

    @hookimpl
    def prepare_observation(observation):
        return observation.upper()
"""
FAULTS = {
    "no-import": ("import absent_sdk", "ModuleNotFoundError: No module named 'absent_sdk'"),
    "no-syntax": ("def (", "SyntaxError"),
    "exits": ("raise SystemExit('bye')", "SystemExit: bye"),
    "escapes": (r"raise OSError('\x1b[2Jwiped\nferrule-core 9')", r"OSError: \x1b[2Jwiped ferrule-core 9"),
    "unknown-hook": ("@hookimpl\ndef on_evnt(event): ...", "unknown hook 'on_evnt'"),
    "unknown-argument": ("@hookimpl\ndef on_event(evnt): ...", "evnt"),
    "raises": ("@hookimpl\ndef register_models(): raise KeyError('HOME2')", "KeyError: 'HOME2'"),
    "gives-a-list": ("@hookimpl\ndef register_tools(): return [len]", "register_tools must return a mapping"),
    "odd-names": ("@hookimpl\ndef register_tools(): return {1: len}", "register_tools must return a mapping"),
}
GREET = """
    greeting = agent(tool_call("greet", name="Ada"), tools=["greeter"], plugins={plugins})
    greeting.run("Greet.")
    print(greeting.memory.steps[1].observations)
"""


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("crowded"))
    site.add("good", GOOD, version="2.5")
    site.add("Rival.Pack", "@hookimpl\ndef register_tools(): return {'shared': list, 'lazy': 'absent_sdk:Tool'}")
    site.add("unmarked", "def register_tools(): return {}")
    for name, (source, _) in FAULTS.items():
        site.add(name, source)
    return site


@pytest.fixture(scope="module")
def listing(crowded):
    done = crowded.ferrule("plugins")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_list_has_versions_offers_and_conflicts(listing):
    assert "good 2.5\n  tools: greeter, shared\n  hooks, as the plugin 'good': prepare_observation\n" in listing
    assert "unmarked 1.0\n  offers nothing: mark its hooks with @ferrule.hookimpl\n" in listing
    assert "Conflict: the tool 'shared' is offered by Rival.Pack and good." in listing


@pytest.mark.parametrize("name", FAULTS)
def test_the_list_shows_a_broken_plugins_error_as_one_line_of_text(listing, name):
    lines = listing.splitlines()
    details = lines[lines.index(f"{name} 1.0") + 1]
    assert details.startswith("  broken: ")
    assert FAULTS[name][1] in details


def test_the_list_as_json(crowded):
    found = json.loads(crowded.ferrule("plugins", "--json", FERRULE_PLUGINS="good,ferrule-plugins").stdout)
    plugins = {plugin.pop("distribution"): plugin for plugin in found["plugins"]}
    assert plugins["good"] == {
        "name": "good",
        "version": "2.5",
        "allowed": True,
        "error": None,
        "offers": {"tool": ["greeter", "shared"]},
        "hooks": ["prepare_observation"],
    }
    assert (plugins["exits"]["allowed"], plugins["exits"]["error"], found["conflicts"]) == (False, None, [])


def test_broken_plugins_harm_nothing_and_hooks_run_only_when_listed(crowded):
    script = GREET.format(plugins=[]) + GREET.format(plugins=["good"])
    assert crowded.python(script) == ["Hello, Ada", "HELLO, ADA"]


def test_a_name_that_cannot_be_used_says_why(crowded):
    claimed, lazy, misspelt, broken = crowded.python("""
        for name in ("shared", "lazy", "greter"):
            attempt(lambda: agent(tools=[name]))
        attempt(lambda: agent(plugins=["no-import"]))
    """, FERRULE_PLUGINS="good,rival-pack,no-import,odd-names")  # fmt: skip
    assert "The tool 'shared' is offered by both Rival.Pack and good" in claimed
    assert "The tool 'lazy' of Rival.Pack cannot be loaded (ModuleNotFoundError" in lazy
    assert "Did you mean 'greeter'?" in misspelt
    assert "no-import is broken: ModuleNotFoundError: No module named 'absent_sdk'" in broken


def test_an_entry_point_that_names_no_module_harms_nothing(site):
    site.add("good", GOOD)
    site.add("hyphen-ated", "", plugin="hyphen-ated.plugin")
    assert site.python(GREET.format(plugins=[])) == ["Hello, Ada"]
    assert "hyphen-ated 1.0\n  broken: " in site.ferrule("plugins").stdout


@pytest.mark.parametrize(
    ("allowed", "imported"),
    [
        ("good,ferrule-*", ["good"]),
        (" GOOD , rival_pack,", ["good", "rival_pack"]),
        ("un*ed", ["unmarked"]),
        ("", []),
    ],
)
def test_only_what_the_allow_list_names_is_imported(crowded, allowed, imported):
    script = """
        agent().run("Go.")
        print([name for name in ("good", "rival_pack", "unmarked", "unknown_hook") if name in sys.modules])
    """
    assert crowded.python(script, FERRULE_PLUGINS=allowed) == [str(imported)]


def test_nothing_reaches_a_plugin_that_is_left_out(crowded, tmp_path):
    configs = ["tools: [greeter]", "tools: ['good:greet']", "plugins: ['good:greet']", "approver: 'good:greet'"]
    for index, config in enumerate(configs):
        (tmp_path / f"{index}.yaml").write_text(f"type: tool_calling\n{config}")
    *errors, modules = crowded.python(
        f"""
        attempt(lambda: agent(tools=["greeter"]))
        attempt(lambda: agent(plugins=["good"]))
        attempt(lambda: ferrule.OpenAIModel)
        for index in range({len(configs)}):
            attempt(lambda: ferrule.load_agent({str(tmp_path)!r} + f"/{{index}}.yaml", model=ScriptedModel([])))
        print([name for name in ("good", "ferrule_models_openai") if name in sys.modules])
        """,
        FERRULE_PLUGINS="rival-pack",
    )
    assert ["FERRULE_PLUGINS" in error for error in errors] == [True] * 7, errors
    assert modules == "[]"


def test_a_plugin_defines_a_kind_that_others_offer_whichever_is_loaded_first(site):
    specs = "from ferrule import hookspec\nimport sys\n@hookspec\ndef register_voices(): ...\n"
    for name in ("defines", "rival"):
        site.add(name, f"{specs}@hookimpl\ndef register_hookspecs(): return sys.modules[__name__]")
    for name in ("alto", "tenor"):
        site.add(name, f"@hookimpl\ndef register_voices(): return {{{name!r}: list}}")
    script = """
        from ferrule.registry import Registry, installed_plugins
        print(list(Registry("voice")), [each.name for each in installed_plugins() if each.error])
    """
    assert site.python(script) == ["['alto', 'tenor'] ['rival']"]
