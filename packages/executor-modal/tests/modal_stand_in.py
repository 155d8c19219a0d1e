"""Modal's API and command router, over gRPC on one port."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ferrule_conformance.cloud_server import KEY, CloudServer, Machine, Refused


class ModalStandIn(CloudServer):
    key_variable = "MODAL_TOKEN_SECRET"

    def reset(self):
        super().reset()
        self.images, self.programs, self.apps = [], {}, []

    def environment(self):
        return {"MODAL_SERVER_URL": self.url, "MODAL_TOKEN_ID": "ak-tests", "MODAL_TOKEN_SECRET": KEY}

    def prelude(self):
        """The SDK keeps the first client that it makes."""
        return "import modal.client\nmodal.client._Client._client_from_env = None"

    def __enter__(self):
        from grpclib.server import Server
        from modal_calls import Calls

        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            self._loop.set_default_executor(ThreadPoolExecutor(32))
            server = Server([Calls(self)])
            await server.start(sock=listener)
            await self._stop.wait()
            server.close()

        self._thread = threading.Thread(target=partial(asyncio.run, serve()), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        super().__exit__()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(60)

    def build(self, image):
        """Keep an image, once its added layers have been seen to build. Returns its id."""
        if self.refusal == "image":
            raise Refused("image", "No such image")
        self.images.append(image)
        builder = Machine(self, "builder", None, has_network=True)
        try:
            self.run_layers(builder, image)
        finally:
            builder.end()
        return f"im-{len(self.images) - 1}"

    def run_layers(self, machine, image):
        for command in image.dockerfile_commands[1:] if image.base_images else ():
            program = machine.start(["sh", "-c", command.removeprefix("RUN ")], building=True)
            if program.wait():
                raise Refused("image", program.output.decode())

    def boot(self, definition, has_network):
        """A sandbox ends when its main process does."""
        machine = self.create(definition, has_network)
        self.run_layers(machine, self.images[int(definition.image_id.removeprefix("im-"))])
        machine.main = machine.start(list(definition.entrypoint_args))
        self.heard_from_host(machine)
        threading.Thread(target=lambda: (machine.main.wait(), machine.end()), daemon=True).start()
        return machine

    def heard_from_host(self, machine):
        machine.live_for(min(int(machine.request.entrypoint_args[-1]), machine.request.timeout_secs))
