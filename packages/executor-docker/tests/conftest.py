import uuid
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def engine():
    import docker

    with closing(docker.from_env(timeout=200)) as client:
        yield client


@pytest.fixture(scope="session")
def image(engine, tmp_path_factory):
    """This machine's Python, with a pip that knows one package. What is built from it inherits its label."""
    from ferrule_conformance.clouds import write_wheel
    from ferrule_executor_docker.testing import import_python_image

    name = f"ferrule-test-{uuid.uuid4().hex}"
    extra = {"/opt/pip": Path(find_spec("pip").origin).parent, "/wheels": write_wheel(tmp_path_factory.mktemp("w"))}
    changes = ["ENV PYTHONPATH=/opt PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels", f"LABEL ferrule.test={name}"]
    import_python_image(engine, name, extra, [*changes, 'ENTRYPOINT ["false"]', 'CMD ["unused"]'])
    yield name
    for made in engine.api.images(filters={"label": f"ferrule.test={name}"}):  # newest first
        engine.api.remove_image(made["Id"], force=True)


@pytest.fixture
def containers(engine, image):
    """Lists the containers of the test image. Every test also shows that it leaves none."""

    def listed():
        return engine.api.containers(all=True, filters={"label": f"ferrule.test={image}"})

    yield listed
    left = listed()
    for container in left:
        engine.api.remove_container(container["Id"], force=True)
    assert not left


@pytest.fixture
def docker_executor(image, containers, monkeypatch):
    from ferrule_executor_docker import DockerExecutor, _images

    monkeypatch.setattr(_images, "DEFAULT_IMAGE", image)  # so that nothing is ever pulled from a public registry
    defaults = {"additional_authorized_imports": ["*"], "timeout_seconds": 60}
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(DockerExecutor(*args, **defaults | options))
