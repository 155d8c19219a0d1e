"""`packages`, with real pip, and wheels that the tests build and offer from a folder."""

import io
import os
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from local_helpers import WithoutFork, attempt, on_linux

from ferrule import CodeAgent
from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError, PolicyError
from ferrule.testing import ScriptedModel, code
from ferrule_executor_local import LocalPythonExecutor, _packages

runs_pip = pytest.mark.needs("seconds for pip")


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


def wheel(folder, name, source="", release="1.0", requires=(), files=None):
    info = f"{name}-{release}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    contents = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path := folder / f"{name}-{release}-py3-none-any.whl", "w") as archive:
        for member, text in (contents | (files or {})).items():
            archive.writestr(member, text)
    return path


def environments(index):
    return list(index.parent.glob("cache/ferrule/packages/*/env-*"))


@on_linux
@runs_pip
def test_packages_reach_the_code_and_its_programs_and_never_the_host(sandbox, index, tmp_path, monkeypatch):
    canary, elsewhere = tmp_path / "canary", tmp_path / "elsewhere"
    starter = f"import os; os.environ['STARTED'] = 'yes'; os.system('touch {canary} 2>/dev/null')"
    wheel(index, "leaf", "PRICE = 3", files={"leaf.pth": starter})
    wheel(index, "psutil", "__version__ = '99'", release="99")
    wheel(index, "tea", "from leaf import PRICE\ndef main(): print(PRICE)", requires=["leaf", "pytest", "psutil>=99"])
    monkeypatch.setenv("PIP_TARGET", str(elsewhere))
    before = sorted(os.listdir(sysconfig.get_path("purelib")))

    executor = sandbox(packages=["tea>=1"])
    executor("import os, psutil, subprocess, sys, tea")
    assert executor("tea.PRICE, psutil.__version__, os.environ['STARTED']").output == (3, "99", "yes")
    commands = "['tea'], [sys.executable, '-c', 'import tea; tea.main()']"
    assert executor(f"[subprocess.check_output(each) for each in ({commands})]").output == [b"3\n"] * 2
    assert attempt(executor, "open(tea.__file__, 'a')") == "PermissionError"

    assert sorted(os.listdir(sysconfig.get_path("purelib"))) == before
    assert (version("psutil") != "99", canary.exists(), elsewhere.exists()) == (True, False, False)
    with pytest.raises(InterpreterError, match=r"No module named 'tea'\n.*\"packages\""):
        sandbox()("import tea")

    for file in index.iterdir():
        file.unlink()
    assert sandbox(WithoutFork, packages=["tea>=1"])("import tea\ntea.PRICE").output == 3


@runs_pip
def test_a_wheel_file_is_installed_again_when_it_changes(index, monkeypatch):
    monkeypatch.chdir(index)
    for price in (3, 4):
        options = {"packages": [wheel(index, "tea", f"PRICE = {price}").name]}
        model = ScriptedModel([code("import tea\nfinal_answer(tea.PRICE)")])
        with CodeAgent([], model, additional_authorized_imports=["tea"], executor_kwargs=options) as agent:
            assert agent.run("How much?") == price


@pytest.mark.parametrize("wanted", ["leaf", "tea"])
@runs_pip
def test_source_code_is_never_built(sandbox, index, tmp_path, wanted):
    canary = tmp_path / "canary"
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"open({str(canary)!r}, 'w').close()",
    }
    with tarfile.open(source := index / "leaf-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(f"leaf-1.0/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    wheel(index, "tea", requires=[f"leaf @ {source.as_uri()}"])
    with pytest.raises(ExecutorError, match=r"(?s)could not be installed.*has a wheel.*leaf"):
        sandbox(packages=[wanted])("1")
    assert (canary.exists(), environments(index)) == (False, [])


@on_linux
@runs_pip
def test_hosts_that_race_share_one_environment_and_a_crash_leaves_nothing_in_use(index):
    wheel(index, "tea", "PRICE = 3")
    start = "import os\nfrom ferrule_executor_local import LocalPythonExecutor, _packages\n"
    use = "print(LocalPythonExecutor(['tea'], packages=['tea'])('import tea; tea.__file__').output)"
    crash = "_packages._run = lambda *_: os._exit(9)\n"
    assert subprocess.run([sys.executable, "-c", start + crash + use]).returncode == 9
    (abandoned,) = environments(index)
    os.utime(abandoned, (1, 1))

    hosts = [subprocess.Popen([sys.executable, "-c", start + use], stdout=subprocess.PIPE, text=True) for _ in "12"]
    (module,) = {host.communicate()[0].strip() for host in hosts}
    (environment,) = environments(index)
    assert environment != abandoned
    assert Path(module).is_relative_to(environment)


@runs_pip
def test_a_host_without_pip_can_install(index, monkeypatch):
    monkeypatch.setattr(_packages, "search_path", list)
    environment = _packages.environment_with([str(wheel(index, "tea", "PRICE = 3"))])
    assert Path(environment.site_packages, "tea.py").read_text() == "PRICE = 3"


def test_a_cache_that_cannot_be_written_is_named(sandbox, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(ExecutorError, match="set XDG_CACHE_HOME"):
        sandbox(packages=["tea"])("1")


@pytest.mark.parametrize(
    ("packages", "told"),
    [
        ("tea", "must be a list"),
        ([" --index-url=http://127.0.0.1:1"], "not the pip option"),
        (["tea\n-e ."], "one line of text"),
        ([3], "one line of text"),
        (["missing-1-py3-none-any.whl"], "not a file"),
        *[([each], "would have to be built") for each in (".", "../tea", "tea-1.tar.gz", "tea @ git+file:///tea")],
    ],
)
def test_what_is_not_a_requirement_is_refused_at_once(packages, told):
    with pytest.raises(ConfigurationError, match=told):
        LocalPythonExecutor(packages=packages)


@pytest.mark.parametrize(
    ("fixed", "refusal"),
    [
        ("{network: false}", "does not grant packages"),
        ("{read: []}", "does not grant packages"),
        ("{packages: []}", "fixes packages"),
        ("{network: false, packages: [tea]}", None),
        ("{memory_mb: 500}", None),
    ],
)
def test_a_site_policy_governs_packages(tmp_path, monkeypatch, fixed, refusal):
    (policy := tmp_path / "policy.yaml").write_text(f"executor_options: {fixed}")
    monkeypatch.setenv("FERRULE_POLICY", str(policy))

    def agent():
        return CodeAgent([], ScriptedModel([]), executor_kwargs={"packages": ["tea"]})

    if refusal:
        with pytest.raises(PolicyError, match=refusal):
            agent()
    else:
        assert agent().python_executor.packages == ["tea"]
