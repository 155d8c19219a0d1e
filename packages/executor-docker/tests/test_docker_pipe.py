"""The SDK's own client for named pipes, against a pipe of the test's that stands for an attached container."""

import sys
import threading
import uuid
from contextlib import closing
from unittest.mock import Mock

import pytest

from ferrule_executor_docker._container import _HEADER, run_attached

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="named pipes are Windows'")


@pytest.fixture
def attached():
    import win32pipe
    from docker.transport import NpipeSocket

    name = rf"\\.\pipe\ferrule-test-{uuid.uuid4().hex}"
    container = win32pipe.CreateNamedPipe(name, win32pipe.PIPE_ACCESS_DUPLEX, 0, 1, 4096, 4096, 0, None)
    pipe = NpipeSocket()
    pipe.connect(name)
    pipe.settimeout(60)
    client = Mock()
    client.api.base_url, client.api.attach_socket.return_value = "http+docker://localnpipe", pipe
    client.api.containers.return_value, client.api.wait.return_value = [], {"StatusCode": 1}
    client.api.inspect_container.return_value = {"Config": {"StdinOnce": True}}
    with closing(run_attached(client, "image", {})) as stream:
        yield stream, container
    container.Close()


def test_output_arrives_and_the_pipes_end_is_the_containers(attached):
    import win32file

    stream, container = attached
    assert stream.read(0.2) is None
    stream.write(b"question")
    assert win32file.ReadFile(container, 100)[1] == b"question"
    win32file.WriteFile(container, _HEADER.pack(1, 6) + b"answer" + _HEADER.pack(2, 10) + b"last words")
    assert stream.read(30) == b"answer"
    container.Close()
    with pytest.raises(ConnectionError, match="its container ended: last words"):
        stream.read(30)


def test_closing_ends_a_read_that_is_waiting(attached):
    stream, _ = attached
    assert stream.read(0.2) is None
    reader = [thread for thread in threading.enumerate() if thread.name == "ferrule-stream"][-1]
    stream.close()
    reader.join(30)
    assert not reader.is_alive()
