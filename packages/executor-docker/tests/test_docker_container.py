import os
import subprocess
import sys
import time

import pytest

from ferrule import CodeAgent
from ferrule.errors import ExecutorError, InterpreterError
from ferrule.testing import ScriptedModel, code
from ferrule_conformance.executors import ExecutorConformance
from ferrule_executor_docker import describe_engine

pytestmark = pytest.mark.needs("Docker")

STATUS = "dict(line.strip().split(':\\t') for line in open('/proc/self/status') if line.startswith(('Cap', 'NoNew')))"


class TestDocker(ExecutorConformance):
    @pytest.fixture(autouse=True)
    def _engine(self, docker_executor):
        self.make_executor = docker_executor


def test_one_setting_moves_an_agent_and_its_files(image, containers, tmp_path):
    (sales := tmp_path / "sales.csv").write_text("3\n4\n")
    source = "import pathlib\nout = pathlib.Path('total.txt').resolve()\ntotal = sum(map(int, open('sales.csv')))"
    with CodeAgent(
        model=ScriptedModel([code(source), code("out.write_text(str(total))\nfinal_answer(out)")]),
        executor_type="docker",
        executor_kwargs={"image": image, "files": [sales], "require_confinement": True},
        additional_authorized_imports=["pathlib"],
        verbosity_level=0,
    ) as agent:
        assert not containers()
        assert agent.run("Add them.").read_text() == "7"


def test_it_is_hardened_by_default(docker_executor, engine, containers, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "1")
    executor = docker_executor(env={"MINE": "it's $HOME"}, memory_mb=100, disk_mb=10, max_processes=20, cpus=0.9)
    status = executor(f"import os, socket\n{STATUS}").output
    assert (int(status["CapEff"], 16), int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, 0, "1")
    assert (0 in executor("os.getuid(), os.getgid()").output) is describe_engine().is_rootless
    assert executor("[name for _, name in socket.if_nameindex()]").output == ["lo"]
    assert executor("os.environ['MINE'], 'HOST_SECRET' in os.environ").output == ("it's $HOME", False)
    with pytest.raises(InterpreterError, match="Read-only file system"):
        executor("open('/mine', 'w')")
    facts = engine.api.inspect_container(containers()[0]["Id"])
    limits = [facts["HostConfig"][name] for name in ("Memory", "MemorySwap", "PidsLimit", "CpuQuota")]
    assert limits == [274 << 20, 274 << 20, 36, 90_000]
    assert not facts["NetworkSettings"]["Ports"]
    assert not facts["LogPath"]
    assert "MINE" not in str(facts)


def test_the_network_can_be_opened(docker_executor):
    assert "eth0" in dict(docker_executor(network=True)("import socket\nsocket.if_nameindex()").output).values()


def test_private_folders_can_be_read_and_written_but_no_others(docker_executor, tmp_path):
    engine = describe_engine()
    odd = "in 'put'" if engine.name == "Podman" else "in, 'put'"
    source, results, private = (tmp_path / name for name in (odd, "out", "private"))
    for folder in (source, results, results / "kept", private):
        folder.mkdir(mode=0o700)
        (folder / "a.txt").write_text(folder.name)
    (link := tmp_path / "link").symlink_to(source)
    executor = docker_executor(read=[link, results / "kept"], write=[results])
    executor.send_variables({"link": link, "source": source, "results": results, "private": private})
    executor("import os\n(results / 'kept/b.txt').write_text((link / 'a.txt').read_text())")
    assert (results / "kept/b.txt").read_text() == source.name
    assert (results / "kept/b.txt").stat().st_uid == (os.geteuid() or 65534)
    assert executor("os.getuid() == 0, private.exists()").output == (engine.is_rootless, False)
    assert int(executor(STATUS).output["CapEff"], 16) == (0 if os.geteuid() else 2)
    for attempt in ("(source / 'a.txt').unlink()", "open('/mine', 'w')", f"os.setuid({int(engine.is_rootless)})"):
        with pytest.raises(InterpreterError, match=r"Read-only file system|not permitted"):
            executor(attempt)


def test_a_public_file_needs_no_capability(docker_executor, tmp_path):
    (public := tmp_path / "public.txt").write_text("open")
    public.chmod(0o644)
    executor = docker_executor(read=[public])
    assert executor(f"open({str(public)!r}).read(), int({STATUS}['CapBnd'], 16)").output == ("open", 0)


def test_memory_and_scratch_limits_cost_only_their_step(docker_executor, containers):
    executor = docker_executor(memory_mb=100, disk_mb=5)
    executor("kept = 1")
    first = containers()[0]["Id"]
    with pytest.raises(InterpreterError, match=r"memory.*100 MB"):
        executor("bytearray(150 << 20)")
    with pytest.raises(InterpreterError, match=r"limit is 5 MB"):
        executor("for name in 'abc':\n    open(name, 'wb').write(bytes(2 << 20))")
    assert (executor("kept").output, containers()[0]["Id"]) == (1, first)


def test_a_kill_by_the_engine_for_memory_is_explained(docker_executor):
    executor = docker_executor(container_run_kwargs={"mem_limit": "80m", "memswap_limit": "80m"})
    executor("kept = 1")
    with pytest.raises(InterpreterError, match="memory runs out"):
        executor("b'x' * (200 << 20)")
    assert executor("kept").output == 1


def test_a_container_that_is_killed_is_replaced_and_the_cause_is_told(docker_executor, engine, containers):
    def kill():
        engine.api.kill(containers()[0]["Id"])

    executor = docker_executor()
    executor.send_tools({"kill": kill})
    executor("kept = [1]")
    assert executor("kill()\nkept + [2]").output == [1, 2]
    executor.restore_state = False
    with pytest.raises(InterpreterError, match=r"killed, as happens when memory runs out.*memory_mb"):
        executor("kill()")


def test_a_replaced_container_does_not_write_to_the_host_twice(docker_executor, engine, containers, tmp_path):
    executor, log = docker_executor(write=[tmp_path]), tmp_path / "log.txt"
    executor(f"def note(text):\n    with open({str(log)!r}, 'a') as file:\n        file.write(text)\nnote('first ')")
    engine.api.kill(containers()[0]["Id"])
    executor("note('second')")
    assert log.read_text() == "first second"


def test_no_container_outlives_a_killed_host(image, containers):
    script = (
        f"from ferrule import DockerExecutor\nexecutor = DockerExecutor(image={image!r}, timeout_seconds=200)\n"
        "executor.send_tools({'begun': lambda: print('begun', flush=True)})\nexecutor('begun()\\nwhile True: pass')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"begun\n"
        assert len(containers()) == 1
        host.kill()
    deadline = time.monotonic() + 60
    while containers() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not containers()


def test_a_container_that_a_dead_host_never_started_is_removed_later(
    docker_executor, engine, image, containers, monkeypatch
):
    from ferrule_executor_docker import _container

    monkeypatch.setattr(_container, "LABEL", label := f"{image}.owner")  # no other test's container is at risk
    ours, theirs = (engine.containers.create(image, labels=labels) for labels in ([label], []))
    for age, expected in ((600, {ours.id, theirs.id}), (-600, {theirs.id})):
        monkeypatch.setattr(_container, "STILLBORN_SECONDS", age)
        with docker_executor() as executor:
            executor("1")
        assert {container["Id"] for container in containers()} == expected
    theirs.remove()


def test_container_run_kwargs_change_only_what_they_name(docker_executor, engine, containers):
    changes = {"mem_limit": "700m", "nano_cpus": 10**9, "environment": ["A=b=c"], "labels": {"mine": "1"}}
    executor = docker_executor(container_run_kwargs=changes | {"detach": True, "remove": True, "user": "1234"})
    assert executor("import os\nos.environ['A'], os.getuid()").output == ("b=c", 1234)
    facts = engine.api.inspect_container(containers()[0]["Id"])
    assert [facts["HostConfig"][name] for name in ("Memory", "NetworkMode", "CapDrop")] == [700 << 20, "none", ["ALL"]]
    assert {"mine", "ferrule.sandbox"} <= facts["Config"]["Labels"].keys()


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"python": "python9"}, "image has no python9 that can be run: choose one with Python"),
        ({"container_run_kwargs": {"environment": {"PYTHONHOME": "/none"}}}, "(?s)did not start.*encodings"),
        ({"container_run_kwargs": {"runtime": "none"}}, "could not start the container.*runtime"),
    ],
)
def test_a_failed_start_says_why_and_leaks_nothing(docker_executor, containers, options, told):
    with pytest.raises(ExecutorError, match=told):
        docker_executor(**options)("1")
    assert not containers()
