import socket

import pytest
from e2b_stand_in import E2BStandIn

from ferrule.errors import ExecutorError
from ferrule_conformance.cloud_server import KEY
from ferrule_conformance.clouds import CloudConformance, LiveCloudConformance


@pytest.mark.needs("the E2B SDK and many workers")
class TestE2B(CloudConformance):
    executor_type = "e2b"
    server_type = E2BStandIn
    opens_network = {"allow_internet_access": True}
    enforceable_hosts = ["api.example.com", "*.example.org", "8.8.8.8", "8.8.4.0/24"]

    def test_the_sdks_options_pass_through(self, cloud, monkeypatch):
        from ferrule import E2BExecutor

        monkeypatch.delenv("E2B_API_KEY")
        options = {"template": "mine", "api_key": KEY, "network": {"allow_out": ["192.0.2.1"]}, "memory_mb": 512}
        with E2BExecutor(["json"], None, create_kwargs={"memory_mb": 4096}, **options) as executor:
            assert executor.run_code_raise_errors("1 + 1").output == 2
        request = cloud.machines[0].request
        assert (request["templateID"], request["network"]["allowOut"]) == ("mine", ["192.0.2.1"])
        assert (request["memoryMB"], executor.memory_mb) == (4096, 512)

    def test_a_timeout_is_a_fixed_life(self, cloud, make):
        executor = make(timeout=77)
        executor.renewals_per_lease = 10_000
        executor("import time\ntime.sleep(0.3)")
        assert (cloud.machines[0].request["timeout"], len(cloud.machines[0].deadlines)) == (77, 1)

    def test_a_key_given_as_an_option_is_not_shown(self, make):
        with pytest.raises(ExecutorError, match=r"The key \*\*\* is not known"):
            make(api_key="another-wrong-key")("1")

    def test_a_service_that_cannot_be_reached(self, make):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            with pytest.raises(ExecutorError, match="Check the connection to E2B"):
                make(api_url=f"http://127.0.0.1:{closed.getsockname()[1]}")("1")


class TestLiveE2B(LiveCloudConformance):
    executor_type = "e2b"
