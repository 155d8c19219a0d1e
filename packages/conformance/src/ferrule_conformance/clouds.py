"""The suites for an executor that rents its sandbox: one against a stand-in, and one against the vendor."""

import asyncio
import gc
import os
import subprocess
import sys
import time
import traceback
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from ferrule import CodeAgent
from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError
from ferrule.executors import PythonExecutor
from ferrule.registry import Registry
from ferrule.testing import ScriptedModel, code
from ferrule_conformance.cloud_server import CloudServer
from ferrule_conformance.executors import ExecutorConformance

__all__ = ["CloudConformance", "LiveCloudConformance", "write_wheel"]

Make = Callable[..., Any]


def write_wheel(folder: Path, module: str = "ferrule_sample") -> Path:
    """A wheel of one module, in which `ANSWER` is 42. Returns the directory, for pip's `--find-links`."""
    folder.mkdir(exist_ok=True)
    info = f"{module}-1.0.dist-info"
    with zipfile.ZipFile(folder / f"{module}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{module}.py", "ANSWER = 42\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return folder


class _ByName(ExecutorConformance):
    executor_type: str

    def make_executor(self, **options: Any) -> PythonExecutor:
        executor: PythonExecutor = Registry("executor").create(self.executor_type, **options)
        return executor


class LiveCloudConformance(_ByName):
    """Set `executor_type`. It is collected, and run at the account's cost, only if `FERRULE_LIVE` lists that name."""

    __test__ = False

    def __init_subclass__(cls) -> None:
        cls.__test__ = cls.executor_type in os.environ.get("FERRULE_LIVE", "").split(",")

    def test_packages_install_and_then_the_network_is_off(self, make: Make) -> None:
        executor = make(additional_authorized_imports=["tomli_w", "urllib.request"])
        assert executor("import tomli_w\ntomli_w.dumps({'a': 1})").output == "a = 1\n"
        with pytest.raises(InterpreterError, match=r"URLError|TimeoutError"):
            executor("import urllib.request\nurllib.request.urlopen('https://pypi.org', timeout=10)")

    def test_an_allow_list_holds(self, make: Make) -> None:
        executor = make(network=["pypi.org"], additional_authorized_imports=["urllib.request"])
        fetch = "import urllib.request\nurllib.request.urlopen('https://%s', timeout=10).status"
        assert executor(fetch % "pypi.org").output == 200
        with pytest.raises(InterpreterError, match=r"URLError|TimeoutError"):
            executor(fetch % "example.com")

    def test_the_sandbox_outlasts_its_lease(self, make: Make) -> None:
        executor = make(lease_seconds=30, restore_state=False)
        executor("kept = 1")
        time.sleep(330)  # some vendors give no life shorter than five minutes
        assert executor("kept").output == 1


class CloudConformance(_ByName):
    """Set `executor_type`, `server_type`, and `opens_network` to SDK options that open it.

    If the executor takes an allow-list, set `enforceable_hosts` to entries of each kind that it takes.
    """

    server_type: type[CloudServer]
    opens_network: dict[str, Any]
    enforceable_hosts: list[str] = []

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls) -> Iterator[CloudServer]:
        with cls.server_type() as server:
            yield server

    @pytest.fixture(autouse=True)
    def cloud(self, server: CloudServer, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[CloudServer]:
        """The stand-in. Every test also shows that it leaves no sandbox behind."""
        for name, value in {**server.environment(), "HOME": str(tmp_path), "DO_NOT_TRACK": "1"}.items():
            monkeypatch.setenv(name, value)
        exec(server.prelude(), {})
        yield server
        leaked = [machine.name for machine in server.machines if machine.is_alive]
        server.reset()
        assert not leaked

    def test_one_setting_moves_an_agent_and_its_files(self, cloud: CloudServer, tmp_path: Path) -> None:
        (sales := tmp_path / "sales.csv").write_text("3\n4\n")
        source = "import pathlib\ntotal = sum(map(int, open('sales.csv')))\nout = pathlib.Path('total.txt').resolve()"
        model = ScriptedModel([code(source), code("out.write_text(str(total))\nfinal_answer(out)")])
        options = {"files": [sales], "require_confinement": True}
        with CodeAgent(
            model=model,
            executor_type=self.executor_type,
            executor_kwargs=options,
            additional_authorized_imports=["pathlib"],
            verbosity_level=0,
        ) as agent:
            assert not cloud.machines
            answer = agent.run("Add them.")
        assert answer.read_text() == "7"
        assert [machine.was_deleted for machine in cloud.machines] == [True]

    def test_large_files_cross_and_keys_do_not(self, cloud: CloudServer, make: Make) -> None:
        executor, content = make(env={"MINE": "it's $HOME"}), bytes(range(256)) * 10_000
        executor.send_file(content, "big.bin")
        assert executor.fetch_file("big.bin") == content
        assert executor("import os\nos.environ['MINE']").output == "it's $HOME"
        assert os.environ[cloud.key_variable] not in str(cloud.machines[0].request)

    def test_the_network_is_off_unless_it_is_asked_for(self, cloud: CloudServer, make: Make) -> None:
        for options in ({}, {"network": True}, self.opens_network):
            make(**options)("1")
        assert [machine.programs[-1].had_network for machine in cloud.machines] == [False, True, True]
        with pytest.raises(ConfigurationError, match="opens the network, which is off"):
            make(require_confinement=True, **self.opens_network)

    def test_packages_install_before_the_network_is_cut(self, cloud: CloudServer, make: Make, tmp_path: Path) -> None:
        cloud.wheels = write_wheel(tmp_path / "wheels")
        executor = make(additional_authorized_imports=["ferrule_sample", "json", "pytest"])
        assert executor("import ferrule_sample\nferrule_sample.ANSWER").output == 42
        assert not cloud.machines[0].programs[-1].had_network

    @pytest.mark.parametrize("packages", [[], ["ferrule_sample"]])
    def test_an_allow_list_becomes_the_vendors_rules_or_is_refused(
        self, cloud: CloudServer, make: Make, tmp_path: Path, packages: list[str]
    ) -> None:
        if not (hosts := self.enforceable_hosts):
            with pytest.raises(ConfigurationError, match="cannot enforce"):
                make(network=["api.example.com"])
            return
        cloud.wheels = write_wheel(tmp_path / "wheels")
        executor = make(network=hosts, packages=packages, require_confinement=True)
        with pytest.raises(InterpreterError, match="Code can reach only these hosts"):
            executor("raise ConnectionResetError")
        worker = cloud.machines[0].programs[-1]
        assert (worker.had_network, worker.could_reach) == (False, hosts)
        with pytest.raises(ConfigurationError, match=r"would override the list"):
            make(network=hosts, create_kwargs=self.opens_network.get("create_kwargs", self.opens_network))

    @pytest.mark.parametrize("entry", ["127.0.0.1:8080", "localhost", "10.0.0.0/8", "*", "api.example.com:8443"])
    def test_an_entry_that_the_vendor_cannot_enforce_is_refused(self, make: Make, entry: str) -> None:
        with pytest.raises(ConfigurationError, match=r"cannot enforce|the vendor's own network"):
            make(network=[entry])

    def test_a_package_that_cannot_be_had_is_named(self, make: Make) -> None:
        with pytest.raises(ExecutorError, match=r"(?s)No matching distribution found for no.such.*packages=\["):
            make(packages=["no-such>=1"])("1")

    def test_a_finite_life_is_extended_through_a_long_wait(self, cloud: CloudServer, make: Make) -> None:
        executor = make(lease_seconds=400)
        executor.renewals_per_lease = 2000

        def ponder() -> None:
            machine = cloud.machines[0]
            first, spells = machine.deadlines[0], machine.quiet_spells
            assert 399 <= first - machine.created < 460
            cloud.wait_until(lambda: machine.deadlines[-1] > first + 1.5 and machine.quiet_spells > spells + 2)
            assert machine.deadlines[-1] < time.monotonic() + 460

        executor.send_tools({"ponder": ponder})
        assert executor("ponder()\n'still here'").output == "still here"
        assert len(cloud.machines) == 1

    def test_an_idle_sandbox_is_deleted_and_comes_back_with_its_state(self, cloud: CloudServer, make: Make) -> None:
        executor = make(idle_seconds=3)
        executor.renewals_per_lease = 2000
        executor("import time\ntime.sleep(3.5)\nkept = 1")  # a silent block is not idleness
        assert len(cloud.machines) == 1
        cloud.wait_until(lambda: cloud.machines[0].was_deleted)
        assert executor("kept").output == 1

    def test_a_sandbox_that_expires_is_replaced_and_no_tool_is_called_twice(
        self, cloud: CloudServer, make: Make, tmp_path: Path
    ) -> None:
        (note := tmp_path / "note.txt").write_text("sent")
        executor, paid = make(files=[note]), []

        def pay(amount: int) -> int:
            paid.append(amount)
            if amount == 3:
                cloud.machines[-1].end()
            return amount

        executor.send_tools({"pay": pay})
        first = executor("import random\nluck = random.random()\ntotal = pay(1)\nluck").output
        cloud.machines[0].end()
        assert executor("total += pay(2)\nluck").output == first
        assert executor("total += pay(3) + pay(4)\ntotal, open('note.txt').read()").output == (10, "sent")
        assert (paid, len(cloud.machines)) == ([1, 2, 3, 4], 3)

    def test_a_cut_stream_loses_nothing(self, cloud: CloudServer, make: Make) -> None:
        executor, calls = make(), []

        def cut() -> None:
            calls.append("cut")
            cloud.machines[-1].cut_streams()

        executor.send_tools({"cut": cut})
        executor("kept = 'é' * 3000\nprint(kept)")
        assert executor("cut()\nlen(kept)").output == 3000
        assert calls == ["cut"]

    def test_a_kill_for_memory_is_explained_and_costs_one_block(self, cloud: CloudServer, make: Make) -> None:
        executor, cloud.killed_by = make(), b"greedy"
        executor("kept = 1")
        with pytest.raises(InterpreterError, match=r"memory runs out.*larger sandbox") as raised:
            executor("greedy = 2")
        assert raised.value.rolled_back
        assert executor("kept").output == 1

    @pytest.mark.parametrize("key", ["", "a-key-that-is-wrong"])
    def test_a_missing_or_rejected_key_names_its_variable(
        self, cloud: CloudServer, make: Make, monkeypatch: pytest.MonkeyPatch, key: str
    ) -> None:
        monkeypatch.setenv(cloud.key_variable, key)
        exec(cloud.prelude(), {})
        with pytest.raises(ExecutorError, match=cloud.key_variable) as raised:
            make()("1")
        assert "that-is-wrong" not in "".join(traceback.format_exception(raised.value))

    @pytest.mark.parametrize(
        ("trouble", "told"),
        [
            ({"refusal": "quota"}, "quota is used up"),
            ({"refusal": "image"}, r"No such image.*Set (image|template)"),
            ({"has_python": False}, "image has no python3: choose one with Python"),
            ({"is_faulty": True}, "could not start a sandbox"),
        ],
    )
    def test_a_failed_start_says_why_and_leaks_nothing(
        self, cloud: CloudServer, make: Make, trouble: dict[str, Any], told: str
    ) -> None:
        vars(cloud).update(trouble)
        with pytest.raises(ExecutorError, match=told):
            make()("1")
        assert all(machine.was_deleted for machine in cloud.machines)

    def test_wrong_options_are_refused_before_anything_starts(self, make: Make, tmp_path: Path) -> None:
        with pytest.raises(ConfigurationError, match="Did you mean 'lease_seconds'"):
            make(lease_second=1)
        with pytest.raises(ConfigurationError, match=r"cannot read.*files=\["):
            make(read=[tmp_path])

    def test_a_forgotten_executor_deletes_its_sandbox_even_in_an_event_loop(self, cloud: CloudServer) -> None:
        executors = [self.make_executor()]
        executors[0]("1")

        async def forget() -> None:
            executors.clear()
            gc.collect()

        with warnings.catch_warnings(record=True) as caught:
            asyncio.run(forget())
            cloud.wait_until(lambda: cloud.machines[0].was_deleted)
        assert not [warning for warning in caught if "async" in str(warning.message)]

    def test_a_host_that_exits_without_cleaning_up_deletes_its_sandbox_quietly(self, cloud: CloudServer) -> None:
        script = "from ferrule.registry import Registry\nexecutor = Registry('executor').create(%r)\nexecutor('1')"
        command = [sys.executable, "-c", f"{cloud.prelude()}\n{script % self.executor_type}"]
        host = subprocess.run(command, capture_output=True, text=True, timeout=200)
        assert (host.returncode, host.stdout, host.stderr) == (0, "", "")
        assert [machine.was_deleted for machine in cloud.machines] == [True]
