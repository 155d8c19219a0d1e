import subprocess
import sys

import pytest
from modal_stand_in import ModalStandIn

from ferrule.errors import ConfigurationError
from ferrule_conformance.clouds import CloudConformance, LiveCloudConformance


@pytest.mark.needs("the Modal SDK and many workers")
class TestModal(CloudConformance):
    executor_type = "modal"
    server_type = ModalStandIn
    opens_network = {"create_kwargs": {"block_network": False}}
    enforceable_hosts = ["api.example.com", "*.example.org", "8.8.4.0/24"]

    def test_smolagents_arguments_and_the_sdks_pass_through(self, cloud):
        from ferrule import ModalExecutor

        create_kwargs = {"timeout": 900, "workdir": "/app"}
        with ModalExecutor([], None, False, "mine", 8888, create_kwargs, cpu=3, image="python:3.12-slim") as executor:
            executor("1")
        request = cloud.machines[0].request
        assert (cloud.apps, request.timeout_secs, request.resources.milli_cpu) == (["mine"], 900, 3000)
        assert (request.workdir, cloud.machines[0].has_network) == ("/app", False)
        assert not request.open_ports.ports
        assert "FROM python:3.12-slim" in cloud.images[0].dockerfile_commands

    def test_rules_for_the_network_take_the_place_of_the_block(self, make):
        assert make(outbound_cidr_allowlist=[]).network

    def test_an_image_of_another_kind_is_refused(self, make):
        with pytest.raises(ConfigurationError, match=r"image must be a modal\.Image"):
            make(image=3)

    def test_a_sandbox_ends_by_itself_when_its_host_is_killed(self, cloud):
        script = (
            "from ferrule import ModalExecutor\nkept = ModalExecutor(lease_seconds=8)\nprint(kept('1').output)\ninput()"
        )
        with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
            assert host.stdout.readline() == b"1\n"
            (machine,) = cloud.machines
            cloud.wait_until(lambda: machine.deadlines[-1] > machine.deadlines[0] + 8)  # it has outlived one lease
            host.kill()
        cloud.wait_until(lambda: not machine.is_alive)
        assert (machine.was_deleted, machine.request.timeout_secs) == (False, 24 * 3600)


class TestLiveModal(LiveCloudConformance):
    executor_type = "modal"
