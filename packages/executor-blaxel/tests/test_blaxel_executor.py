import subprocess
import sys

import pytest
from blaxel_stand_in import BlaxelStandIn

from ferrule.errors import ExecutorError
from ferrule_conformance.clouds import CloudConformance, LiveCloudConformance


@pytest.mark.needs("the Blaxel SDK and many workers")
class TestBlaxel(CloudConformance):
    executor_type = "blaxel"
    server_type = BlaxelStandIn
    opens_network = {"network": {"proxy": {"forbiddenDomains": ["example.org"]}}}
    enforceable_hosts = ["api.example.com", "*.example.org"]

    def test_smolagents_arguments_and_the_sdks_pass_through(self, cloud):
        from ferrule import BlaxelExecutor

        with BlaxelExecutor([], None, False, "mine", "my/image", 8192, "2h", "there", labels={"a": "b"}) as executor:
            executor.renewals_per_lease = 10_000
            executor("import time\ntime.sleep(0.3)")
        (machine,) = cloud.machines
        metadata, spec = machine.request["metadata"], machine.request["spec"]
        assert (metadata["name"][:5], metadata["labels"], spec["region"]) == ("mine-", {"a": "b"}, "there")
        assert spec["runtime"].items() >= {"image": "my/image", "memory": 8192, "ttl": "2h"}.items()
        assert len(machine.deadlines) == 1

    @pytest.mark.parametrize(("forgets_history", "sandboxes"), [(False, 1), (True, 2)])
    def test_a_cut_stream_is_taken_up_unless_its_history_is_gone(self, cloud, make, forgets_history, sandboxes):
        executor, cloud.forgets_history = make(), forgets_history
        executor("kept = 1")
        cloud.machines[0].cut_streams()
        assert executor("kept").output == 1
        assert len(cloud.machines) == sandboxes

    def test_a_short_lease_is_raised_to_the_shortest_life_that_blaxel_gives(self, cloud, make):
        make(lease_seconds=30)("1")
        assert int(cloud.machines[0].request["spec"]["runtime"]["ttl"].removesuffix("s")) in range(300, 360)

    def test_a_sandbox_whose_creation_was_never_answered_is_deleted(self, cloud, make):
        cloud.loses_answer = True
        with pytest.raises(ExecutorError, match="Check the connection to Blaxel"):
            make()("1")
        assert [machine.was_deleted for machine in cloud.machines] == [True]

    def test_the_hosts_logging_is_left_alone(self):
        script = (
            "import logging\nfrom ferrule import BlaxelExecutor\n"
            "print(logging.root.level, logging.root.handlers, logging.getLogger('httpx').level)"
        )
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "30 [] 0\n"


class TestLiveBlaxel(LiveCloudConformance):
    executor_type = "blaxel"
