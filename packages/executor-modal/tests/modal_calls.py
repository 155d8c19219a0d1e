"""The gRPC calls that Modal's SDK makes for a sandbox, answered from a `ModalStandIn`."""

from asyncio import to_thread
from functools import partial

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from ferrule_conformance.cloud_server import Refused

STATUSES = {"key": Status.UNAUTHENTICATED, "quota": Status.RESOURCE_EXHAUSTED}


class Calls:
    def __init__(self, cloud):
        self.cloud = cloud

    def __mapping__(self):
        handlers = {}
        for module in (api, router):
            for service in module.DESCRIPTOR.services_by_name.values():
                for method in (method for method in service.methods if hasattr(self, method.name)):
                    types = [getattr(module, kind.name) for kind in (method.input_type, method.output_type)]
                    cardinality = Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY
                    serve = partial(self.serve, getattr(self, method.name), types[1], method.server_streaming)
                    handlers[f"/{service.full_name}/{method.name}"] = Handler(serve, cardinality, *types)
        return handlers

    async def serve(self, answer, response, is_stream, stream):
        request = await stream.recv_message()
        try:
            if "x-modal-token-id" in stream.metadata:
                self.cloud.check_key(stream.metadata["x-modal-token-secret"])
            result = await to_thread(answer, request)
            if not is_stream:
                return await stream.send_message(response(**result))
            while (chunk := await to_thread(next, result, None)) is not None:
                if chunk:
                    await stream.send_message(response(data=chunk))
        except Refused as refusal:
            raise GRPCError(STATUSES[refusal.reason], str(refusal)) from None
        except BrokenPipeError:
            raise GRPCError(Status.FAILED_PRECONDITION, "stdin is closed") from None
        except ConnectionError:
            raise GRPCError(Status.UNAVAILABLE, "connection reset") from None

    def machine(self, task_id):
        if machine := self.cloud.find(task_id.partition("-")[2]):
            return machine
        raise GRPCError(Status.NOT_FOUND, "The sandbox has finished")

    def program(self, request):
        self.machine(request.task_id)
        return self.cloud.programs[request.exec_id]

    def AppGetOrCreate(self, request):
        self.cloud.apps.append(request.app_name)
        return {"app_id": "ap-tests"}

    def EnvironmentGetOrCreate(self, request):
        return {"environment_id": "en-main", "metadata": {"settings": {"image_builder_version": "2025.06"}}}

    def AuthTokenGet(self, request):
        return {"token": "e30.eyJleHAiOjk5OTk5OTk5OTl9.x"}  # {"exp":9999999999}

    def ImageGetOrCreate(self, request):
        try:
            return {"image_id": self.cloud.build(request.image), "result": {"status": "GENERIC_STATUS_SUCCESS"}}
        except Refused as refusal:
            return {"image_id": "im-failed", "result": {"status": "GENERIC_STATUS_FAILURE", "exception": str(refusal)}}

    def SandboxCreateV2(self, request):
        access = request.definition.network_access.network_access_type
        machine = self.cloud.boot(request.definition, has_network=access != api.NetworkAccess.BLOCKED)
        for route in request.definition.outbound_policy.routes:  # the first that matches decides
            if route.HasField("any"):
                machine.has_network = not route.any.redirect.HasField("block")
                break
            machine.allowed_hosts += [*route.tls.domains, *route.ip.cidrs]
        router_access = {"url": self.cloud.url, "jwt": "jwt"}
        return {
            "sandbox_id": f"sb-{machine.name}",
            "task_id": f"ta-{machine.name}",
            "command_router_access": router_access,
        }

    def SandboxTerminateV2(self, request):
        self.machine(request.sandbox_id).delete()
        return {}

    def SandboxStdinWriteV2(self, request):
        machine = self.machine(request.task_id)
        machine.main.write(request.data)
        self.cloud.heard_from_host(machine)
        return {}

    def TaskExecStart(self, request):
        if self.cloud.is_faulty:
            raise GRPCError(Status.FAILED_PRECONDITION, "cannot fork")
        assert not request.timeout_secs
        self.cloud.programs[request.exec_id] = self.machine(request.task_id).start(list(request.command_args))
        return {}

    def TaskExecStdinWrite(self, request):
        self.program(request).write(request.data)
        return {}

    def TaskExecStdioRead(self, request):
        return self.program(request).chunks(request.offset)

    def TaskExecWait(self, request):
        return {"code": self.program(request).wait()}
