"""What the cloud executors share, with a vendor whose sandbox is a plain process."""

import os
import subprocess
import sys
import threading
from functools import partial

import pytest

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule_sandbox import provisioning
from ferrule_sandbox.cloud import CloudExecutor, Process, Rental


class Shell(Rental):
    vendor = "Shell"

    def create(self):
        self.processes = []

    def run(self, command):
        process = subprocess.Popen(["sh", "-c", command], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.processes.append(process)

        def write(data):
            process.stdin.write(data)
            process.stdin.flush()

        return Process(iter(partial(process.stdout.read1, 1 << 16), b""), write, process.wait)

    def renew(self):
        self.terms.create_kwargs.get("on_renewal", bool)()

    def delete(self):
        for process in self.processes:
            with process:
                process.stdin.close()
                process.wait()
        self.terms.create_kwargs.get("on_deletion", bool)()

    def advice(self, error):
        return ""


class ShellExecutor(CloudExecutor):
    sdk_options = frozenset({"on_renewal", "on_deletion", "api_key"})
    network_options = frozenset()

    def rental(self, terms):
        return Shell(terms)


shell = partial(ShellExecutor, python=sys.executable, timeout_seconds=60)


def test_a_folder_is_sent_without_its_hidden_files_and_links(tmp_path):
    for name in ("data/año 1.csv", "data/deep/b.txt", "data/.env", "data/.git/config", "secret", ".named"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "data/link").symlink_to(tmp_path / "secret")
    os.mkfifo(tmp_path / "data/pipe")
    source = "import pathlib\n{str(p): p.read_text() for p in pathlib.Path().rglob('*') if p.is_file()}"
    with shell(["pathlib"], files=[f"{tmp_path}/data/", tmp_path / ".named", tmp_path / ".named"]) as executor:
        assert executor(source).output == {name: name for name in ("data/año 1.csv", "data/deep/b.txt", ".named")}


def test_files_are_sent_once_and_again_after_a_reset(tmp_path):
    (note := tmp_path / "note.txt").write_text("sent")
    with shell(files=[note]) as executor:
        executor("with open('note.txt', 'w') as file:\n    file.write('changed')")
        assert executor("open('note.txt').read()").output == "changed"
        executor.reset()
        assert executor("open('note.txt').read()").output == "sent"


def test_files_that_cannot_be_sent_are_refused_before_a_sandbox_is_rented(tmp_path, monkeypatch):
    for name in ("a/x", "b/x", "b/y"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(600_000))
    monkeypatch.setattr(provisioning, "MAX_FILES", 2)
    monkeypatch.delattr(ShellExecutor, "rental")
    monkeypatch.chdir(tmp_path)
    for options, told in (
        ({"files": ["a/x", "b/x"]}, "would both be x"),
        ({"files": ["a", "b"]}, "over 2 files"),
        ({"files": ["b"], "disk_mb": 1}, "more than disk_mb"),
    ):
        with pytest.raises(ExecutorError, match=told):
            shell(**options)("1")
    executor = shell(files=["a/x"])
    os.remove("a/x")
    with pytest.raises(ExecutorError, match=r"could not be sent.*a/x"):
        executor("1")


def test_only_missing_third_party_imports_are_installed():
    assert shell(["json", "os.path", "*"]).install_command() is None
    assert shell(["pandas"], packages=[]).install_command() is None
    assert shell(["sklearn.*", "PIL.Image", "PIL"]).install_command()[-2:] == ["PIL:pillow", "sklearn:scikit-learn"]
    offline = {"PATH": os.defpath, "PIP_NO_INDEX": "1"}
    present = subprocess.run(shell(["pytest"]).install_command(), capture_output=True, env=offline)
    assert (present.returncode, present.stdout, present.stderr) == (0, b"", b"")


def test_the_interpreters_name_stays_text_in_the_shell(tmp_path):
    with pytest.raises(ExecutorError, match="has no it's; touch"):
        shell(python=f"it's; touch {tmp_path}/a $(touch {tmp_path}/b)")("1")
    assert not list(tmp_path.iterdir())


def test_failed_renewals_and_deletions_are_logged_without_the_key(caplog):
    attempts = threading.Semaphore(0)

    def fail():
        attempts.release()
        raise OSError("the key key-of-mine is \x1b[2J refused")

    with shell(on_renewal=fail, on_deletion=fail, api_key="key-of-mine") as executor:
        executor.renewals_per_lease = 30_000
        executor("kept = 1")
        assert all(attempts.acquire(timeout=60) for _ in range(3))
        assert executor("kept").output == 1
    assert r"Shell did not delete a sandbox, which will expire: the key *** is \x1b[2J refused." in caplog.messages


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"lease_seconds": None}, "lease_seconds must be an integer"),
        ({"idle_seconds": 0}, "idle_seconds must be a positive"),
        ({"create_kwargs": ["api_key"]}, "create_kwargs must be a dict"),
        ({"create_kwargs": {"apikey": ""}}, "Did you mean 'api_key'"),
        ({"packages": "pandas"}, "put it in brackets"),
        ({"packages": ["--index-url=x"]}, "not the pip option"),
        ({"packages": ["a\nRUN b"]}, "one line of text"),
        ({"files": [3]}, "files must list paths"),
        ({"files": ["no-such-file"]}, "does not exist"),
        ({"files": [os.devnull]}, "neither a file nor a directory"),
        ({"write": ["."]}, "cannot write this one's directories"),
    ],
)
def test_wrong_options_are_refused(options, told):
    with pytest.raises(ConfigurationError, match=told):
        shell(**options)
