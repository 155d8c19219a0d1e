"""Every socket here is one that the test itself made."""

import os
import socket
import sys
from contextlib import ExitStack

import pytest
from local_helpers import attempt, lacking

from ferrule_sandbox.guest.confinement import landlock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")
by_path = pytest.mark.skipif(
    sys.platform == "linux" and landlock.version() < landlock.UNIX_SOCKETS_ABI, reason="needs Linux 7.1"
)
DENIED = "PermissionError"


@pytest.fixture(params=[socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
def kind(request):
    return int(request.param)


@pytest.fixture
def serve(kind):
    with ExitStack() as stack:

        def bind(address):
            server = stack.enter_context(socket.socket(socket.AF_UNIX, kind))
            server.bind(str(address))
            if kind == socket.SOCK_STREAM:
                server.listen()
            return address

        yield bind


@pytest.fixture
def reach(kind):
    def try_it(executor, address):
        call = "connect({!r})" if kind == socket.SOCK_STREAM else "sendto(b'x', {!r})"
        return attempt(executor, f"import socket\nsocket.socket(socket.AF_UNIX, {kind}).{call.format(str(address))}")

    return try_it


@pytest.fixture
def folders(tmp_path_factory):
    """Short names, since a socket's path may have only 107 bytes."""
    return {name: tmp_path_factory.mktemp("u") for name in ("read", "write", "file", "folder", "other")}


@by_path
def test_the_network_opens_those_in_granted_places_only(sandbox, serve, reach, folders):
    sockets = {name: serve(folder / "s") for name, folder in folders.items()}
    grants = {"read": [folders["read"], sockets["file"]], "write": [folders["write"]], "folder": folders["folder"]}
    executor = sandbox(network=True, **grants)
    sockets["scratch"] = serve(executor.scratch / "own")
    sockets["beside the file"] = serve(folders["file"] / "t")
    sockets["abstract"] = serve(f"\0ferrule-test-{os.urandom(8).hex()}")
    sockets["link"] = "link"
    descriptor = executor(f"import os\nos.symlink({str(sockets['other'])!r}, 'link')\nos.open('link', os.O_PATH)")
    sockets["descriptor"] = f"/proc/self/fd/{descriptor.output}"
    opened = ("read", "write", "file", "scratch")
    assert {name: reach(executor, address) for name, address in sockets.items()} == {
        name: "done" if name in opened else DENIED for name in sockets
    }


@by_path
def test_code_makes_them_only_where_it_may_write(sandbox, folders):
    executor = sandbox(network=True, read=[folders["read"]], write=[folders["write"]])
    places = [executor.scratch, folders["write"], folders["read"], folders["other"]]
    binds = [f"import socket\nsocket.socket(socket.AF_UNIX).bind({str(place / 's')!r})" for place in places]
    assert [attempt(executor, bind) for bind in binds] == ["done", "done", DENIED, DENIED]
    source = "import multiprocessing\nwith multiprocessing.Manager() as shared:\n    n = shared.list([7])[0]\nn"
    assert executor(source).output == 7


@pytest.mark.parametrize(("features", "network"), [({}, False), ({"landlock": 8}, True), ({"landlock": 1}, True)])
def test_they_stay_closed_without_the_network_or_on_an_older_kernel(sandbox, serve, reach, folders, features, network):
    executor = sandbox(lacking(**features), network=network, write=[folders["write"]])
    places = [executor.scratch, folders["write"], folders["other"]]
    assert {reach(executor, serve(place / "s")) for place in places} == {DENIED}
