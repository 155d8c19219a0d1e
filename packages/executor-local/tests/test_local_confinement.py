"""Every target here is a file, a socket or a process that the test itself made."""

import os
import socket
import subprocess
import sys
import tempfile
import warnings
from multiprocessing.shared_memory import SharedMemory

import pytest
from local_helpers import attempt, lacking

from ferrule.errors import ExecutorError, InterpreterError
from ferrule_executor_local import LocalPythonExecutor, _launcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

KERNELS = {"current": LocalPythonExecutor, "Linux 5.13": lacking(landlock=1), "Linux 6.8": lacking(landlock=4)}
DENIED = "PermissionError"


@pytest.fixture(params=KERNELS.values(), ids=KERNELS)
def confined(request, sandbox):
    def make(**options):
        executor = sandbox(request.param, require_confinement=True, **options)
        executor("import ctypes, fcntl, os, pathlib, resource, shutil, signal, socket, subprocess, sys")
        return executor

    return make


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "private/secret"
    path.parent.mkdir()
    path.write_text("key")
    path.chmod(0o600)
    return path


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


CHANGES = [
    "open(secret, 'a')",
    "os.open(secret, os.O_RDONLY | os.O_TRUNC)",
    "os.truncate(secret, 0)",
    "secret.unlink()",
    "secret.rename('mine')",
    "os.link(secret, 'mine')",
    "secret.chmod(0o666)",
    "os.chmod(secret.name, 0o666, dir_fd=os.open(secret.parent, os.O_PATH))",
    "os.fchmod(os.open(secret, os.O_RDONLY), 0o666)",
    "os.symlink(secret, 'link')\nos.chmod('link', 0o666)",
    "os.utime(secret, (1, 1))",
    "os.chown(secret, os.getuid(), os.getgid())",
    "os.setxattr(secret, 'user.x', b'')",
    "(secret.parent / 'new').touch()",
    "(secret.parent / 'new').mkdir()",
]


@pytest.mark.parametrize("readable", [False, True])
def test_files_outside_cannot_be_changed(confined, secret, readable):
    before = secret.stat()
    executor = confined(read=[secret.parent] * readable)
    executor.send_variables({"secret": secret})
    assert [change for change in CHANGES if attempt(executor, change) == "done"] == []
    assert (secret.stat().st_ctime_ns, os.listdir(secret.parent)) == (before.st_ctime_ns, ["secret"])
    reads = ["secret.read_text()", "os.listdir(secret.parent)", "open('link').read()"]
    assert {attempt(executor, read) for read in reads} == {"done" if readable else DENIED}


def test_a_write_folder_takes_ordinary_work(confined, secret):
    executor = confined(write=[secret.parent])
    executor.send_variables({"out": secret.parent})
    executor("""
pathlib.Path("made").mkdir()
pathlib.Path("made/run.sh").write_text("#!/bin/sh\\necho hello")
os.chmod("made/run.sh", 0o4755)
os.utime("made/run.sh", (1, 2))
shutil.copytree("made", out / "copy")
shutil.move("made", out / "moved")
(out / "secret").unlink()
""")
    assert executor("subprocess.check_output(out / 'copy/run.sh')").output == b"hello\n"
    status = (secret.parent / "moved/run.sh").stat()
    assert (status.st_mode & 0o7777, status.st_mtime) == (0o755, 2)
    assert sorted(os.listdir(secret.parent)) == ["copy", "moved"]


@pytest.mark.parametrize("bit", [0o4000, 0o2000])
def test_no_way_of_making_a_file_gives_it_a_set_id_bit(confined, tmp_path, bit):
    executor = confined(write=[tmp_path])
    executor(f"os.chdir({str(tmp_path)!r})\nmode = {bit | 0o755}")
    ways = [
        "os.open('a', os.O_CREAT | os.O_WRONLY, mode)",
        "os.open('b', os.O_CREAT, mode, dir_fd=os.open('.', os.O_PATH))",
        "os.open('.', os.O_TMPFILE | os.O_RDWR, mode)",
        "os.mknod('c', 0o100000 | mode)",
    ]
    assert {attempt(executor, way) for way in ways} == {DENIED}
    assert (executor("ctypes.CDLL(None).creat(b'd', mode)").output, os.listdir(tmp_path)) == (-1, [])
    assert attempt(executor, "os.open('a', os.O_CREAT | os.O_WRONLY, 0o755)") == "done"
    assert attempt(executor, "os.chown('a', os.getuid() + 1, -1)") == DENIED


def test_a_process_reads_the_reports_of_its_own_sandbox_and_no_others(confined, bystander):
    executor = confined()
    executor("child = subprocess.Popen(['sleep', '60'])\nfirst = lambda name: int(open(name).read().split()[0])")
    assert executor("first('/proc/self/stat') - os.getpid(), first(f'/proc/{child.pid}/stat') - child.pid").output == (
        0,
        0,
    )
    assert executor("subprocess.check_output(['cat', '/proc/self/comm'])").output == b"cat\n"
    supervisor, listed = executor("os.getppid(), open('/proc/self/sandbox').read().split()").output
    assert {str(supervisor), str(bystander.pid), str(os.getpid())}.isdisjoint(listed)
    names = [f"{pid}/{report}" for pid in (supervisor, bystander.pid) for report in ("maps", "status", "cmdline")]
    names += ["self/environ", "self/mem", "self/mountinfo", f"self/../{bystander.pid}/status"]
    assert {attempt(executor, f"open('/proc/{name}')") for name in names} == {DENIED}
    assert attempt(executor, "open('/proc/self/comm', 'r+')") == DENIED


def test_shared_memory_is_the_sandboxs_own(confined, secret):
    first, second = confined(), confined()
    hosts = SharedMemory(create=True, size=1)
    try:
        hosts.buf[0] = 1
        path = f"/dev/shm/{hosts.name}"
        assert {attempt(first, f"{call}({path!r})") for call in ("open", "os.unlink")} == {"FileNotFoundError"}
        first(f"with open({path!r}, 'w+') as file: file.write('x')")
        assert (first(f"open({path!r}).read()").output, hosts.buf[0]) == ("x", 1)
        assert attempt(second, f"open({path!r})") == "FileNotFoundError"
    finally:
        hosts.close()
        hosts.unlink()
    first(f"os.symlink({str(secret)!r}, os.path.expanduser('~/.shm.link'))\nos.link('/dev/shm/link', '/dev/shm/twin')")
    assert {attempt(first, f"open('/dev/shm/{name}', 'w+')") for name in ("link", "twin")} == {"OSError"}
    assert attempt(first, f"open('/dev/shm/../..{secret}', 'w+')") == DENIED
    assert attempt(first, f"os.link({path!r}, {str(secret.parent / 'new')!r})") == "OSError"
    assert (secret.read_text(), secret.stat().st_nlink, os.listdir(secret.parent)) == ("key", 1, ["secret"])


@pytest.mark.parametrize(("grant", "written"), [("read", DENIED), ("write", "done")])
def test_a_granted_file_in_shared_memory_is_the_machines(sandbox, grant, written):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(b"host")
        executor = sandbox(**{grant: [file.name]})
        assert executor(f"open({file.name!r}).read()").output == "host"
        assert attempt(executor, f"with open({file.name!r}, 'a+') as file: file.write('code')") == written
        assert file.read() == (b"code" if written == "done" else b"")


def test_a_pool_works_where_there_is_no_broker(sandbox):
    source = "import multiprocessing\nwith multiprocessing.Pool(2) as pool: r = pool.map(abs, [-1])\nr"
    assert sandbox(lacking(broker=False))(source).output == [1]


def test_child_processes_are_confined_too(confined, secret):
    executor = confined()
    for command in (["cat", str(secret)], [sys.executable, "-c", "import socket; socket.socket()"]):
        said = executor(f"subprocess.run({command}, capture_output=True, text=True).stderr").output
        assert "Permission" in said


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_closed_unless_it_is_asked_for(confined, tmp_path_factory, network):
    executor = confined(network=network)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        attempts = [
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
        ]
        assert {attempt(executor, each) for each in attempts} == {"done" if network else DENIED}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as local:
        local.bind(path := str(tmp_path_factory.mktemp("u") / "s"))
        for maker in ("socket.socket(1, socket.SOCK_DGRAM)", "socket.socketpair(type=socket.SOCK_DGRAM)[0]"):
            assert attempt(executor, f"{maker}.sendto(b'x', {path!r})") == DENIED


def test_the_model_is_told_that_a_refusal_is_the_sandboxs(sandbox, secret):
    executor = sandbox()
    with pytest.raises(InterpreterError, match="write only in its working folder"):
        executor(f"open({str(secret)!r})")
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InterpreterError, match="no network here"):
        executor(f"import urllib.request\nurllib.request.urlopen('http://127.0.0.1:{server.getsockname()[1]}')")


def test_other_processes_are_out_of_reach(confined, bystander):
    executor = confined()
    executor.send_variables({"pid": bystander.pid})
    attempts = [
        "os.kill(pid, signal.SIGTERM)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.sched_setaffinity(pid, {0})",
        "open(f'/proc/{pid}/environ')",
        "open(f'/proc/{pid}/cmdline')",
        "os.readlink(f'/proc/{pid}/cwd')",
        "os.listdir('/proc')",
        "os.kill(os.getppid(), 0)",
    ]
    assert [each for each in attempts if attempt(executor, each) == "done"] == []
    assert executor("ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0)").output == -1
    # pidfd_send_signal(pidfd_open(pid), SIGTERM), by number, since conda's Python has neither.
    assert executor("call = ctypes.CDLL(None).syscall\ncall(424, call(434, pid, 0), 15, None, 0)").output == -1
    assert bystander.poll() is None
    assert executor("child = subprocess.Popen(['sleep', '60'])\nchild.terminate()\nchild.wait()").output == -15


def test_nothing_of_the_hosts_environment_or_descriptors_is_there(monkeypatch, secret):
    program = f"""
import os
from ferrule_executor_local import LocalPythonExecutor
os.set_inheritable(os.open({str(secret)!r}, os.O_RDONLY), True)
print(LocalPythonExecutor(["*"], env={{"GIVEN": "yes"}})('''
import os, stat
kinds = stat.S_IFREG, stat.S_IFSOCK
files = [n for n in range(256) if os.path.exists(n) and stat.S_IFMT(os.fstat(n).st_mode) in kinds]
os.environ.get("HOST_KEY"), os.environ["GIVEN"], files
''').output)
"""
    monkeypatch.setenv("HOST_KEY", "key")
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(None, 'yes', [])\n"


def test_sandboxes_cannot_read_each_other(confined):
    first, second = confined(), confined()
    first("open('notes', 'w').close()")
    assert attempt(second, f"open({str(first.scratch / 'notes')!r})") == DENIED


@pytest.mark.parametrize("layout", ["package", "module"])
def test_an_authorized_module_does_not_expose_its_project(sandbox, tmp_path, monkeypatch, layout):
    source = tmp_path / ("shop/__init__.py" if layout == "package" else "shop.py")
    source.parent.mkdir(exist_ok=True)
    source.write_text("PRICE = 3")
    private = [tmp_path / "settings.py", tmp_path / ".env", source.with_name(".env")]
    for path in private:
        path.write_text("KEY = 1")
    monkeypatch.syspath_prepend(tmp_path)
    executor = sandbox(imports=["shop", "os"])
    assert executor("import os, shop\nshop.PRICE").output == 3
    assert {attempt(executor, f"open({str(path)!r})") for path in private} == {DENIED}
    assert attempt(executor, f"os.listdir({str(tmp_path)!r})") == DENIED


def test_an_editable_install_exposes_only_its_package(sandbox, tmp_path, monkeypatch):
    project, packages = tmp_path / "project", tmp_path / "site-packages"
    private = [project / name for name in ("pyproject.toml", "keys.py", "settings/__init__.py", "my_shop/.env")]
    for path in (*private, project / "my_shop/__init__.py", packages / "_editable_my_shop.pth"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(project) if path.suffix == ".pth" else "N = 1")
    for folder in (project, packages):
        monkeypatch.syspath_prepend(folder)
    executor = sandbox()
    assert executor("import my_shop\nmy_shop.N").output == 1
    assert {attempt(executor, f"open({str(path)!r})") for path in private} == {DENIED}
    assert attempt(sandbox(imports=[]), f"open({str(project / 'my_shop/__init__.py')!r})") == DENIED


@pytest.mark.parametrize(
    ("features", "gap"),
    [
        ({"landlock": 0}, "away from your files"),
        ({"seccomp": False}, "away from sockets"),
        ({"landlock": 4, "broker": False}, "signalling"),
        ({"linux": False}, "files, or keep code away from sockets"),
    ],
)
def test_a_missing_feature_is_said_once_or_refused(sandbox, features, gap):
    _launcher._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match=gap):
        assert sandbox(lacking(**features))("1 + 1").output == 2
    with warnings.catch_warnings(action="error"), pytest.raises(InterpreterError, match="out of memory"):
        sandbox(lacking(**features), memory_mb=100)("[0] * 10**8")
    with pytest.raises(ExecutorError, match=f"{gap}.*require_confinement"):
        sandbox(lacking(**features), require_confinement=True)("1")
