import os

import pytest
from docker_registry import registry

from ferrule.errors import ExecutorError

pytestmark = pytest.mark.needs("Docker")


def test_packages_are_built_into_an_image_once(docker_executor, capsys):
    source = "import ferrule_sample, socket\nferrule_sample.ANSWER, len(socket.if_nameindex())"
    for builds in (1, 0):
        executor = docker_executor(["ferrule_sample", "pip", "json"])  # pip is there, and is not in the index
        assert executor(source).output == (42, 1)
        assert capsys.readouterr().err.count("Building the Docker image ferrule-sandbox:") == builds


def test_a_package_that_cannot_be_had_is_named(docker_executor):
    with pytest.raises(
        ExecutorError, match=r"(?s)No matching distribution found for no-such>=1.*packages=\["
    ) as raised:
        docker_executor(packages=["no-such>=1"])("1")
    assert "x1b" not in str(raised.value)


def test_smolagents_arguments_build_and_reuse_a_named_image(docker_executor, image):
    def edition(number, build_new_image):
        dockerfile = number and f"\ufeffFROM {image}\r\nENV EDITION={number}\r\n"
        arguments = ([], None, False, "127.0.0.1", 8888, f"{image}-built", build_new_image, {}, dockerfile)
        with docker_executor(*arguments) as executor:
            return executor("import os\nos.environ['EDITION']").output

    assert [edition(1, False), edition(2, False), edition(None, True), edition(3, True)] == ["1", "1", "1", "3"]


def test_an_image_name_that_is_missing_gives_way_to_the_default(docker_executor, caplog):
    assert docker_executor(image_name="127.0.0.1:1/jupyter-kernel")("1").output == 1
    assert "Docker has no image '127.0.0.1:1/jupyter-kernel'" in caplog.text


def test_a_broken_dockerfile_is_explained(docker_executor, image):
    with pytest.raises(ExecutorError, match=r"(?si)unknown instruction: RUM.*Correct dockerfile_content"):
        docker_executor(dockerfile_content=f"FROM {image}\nRUM true")("1")


def test_a_missing_image_is_pulled_with_progress_and_must_have_python(docker_executor, engine, capsys):
    with registry(os.urandom(2_000_000), engine.version()["Arch"]) as repository:
        with pytest.raises(ExecutorError, match=r"has no image .*:absent', and cannot pull it.*docker login"):
            docker_executor(image=f"{repository}:absent")("1")
        capsys.readouterr()
        with pytest.raises(ExecutorError, match="image has no python3"):
            docker_executor(image=f"{repository}:published")("1")
    engine.api.remove_image(f"{repository}:published")  # which a container that was left would prevent
    first, last = capsys.readouterr().err.splitlines()
    assert first == f"Pulling the Docker image {repository}:published, once."
    assert last.endswith("MB received; layers to come: 0")
