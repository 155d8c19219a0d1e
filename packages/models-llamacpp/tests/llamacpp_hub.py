"""A loopback stand-in for the Hugging Face Hub, and tiny models in SmolLM's formats for it to serve."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

COMMIT = "c" * 40
ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/(tree|resolve)/\w+/?([^?]*))?")


class Hub(ThreadingHTTPServer):
    """While `gate` is closed, a download of weights stops halfway and sets `halfway`.

    `errors` maps a part of a path to the status that answers it.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.claimed_size, self.downloads, self.requests = {}, None, [], 0
        self.errors = {}
        self.gate, self.halfway = threading.Event(), threading.Event()
        self.gate.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Some tests kill the client."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        if status := next((status for part, status in hub.errors.items() if part in self.path), None):
            self.send_error(status)
            return
        repository, action, file = ROUTE.match(self.path).groups("")
        files = hub.repositories.get(repository)
        if files is None or (action == "resolve" and file not in files):
            self.send_error(404)
            return
        listing = [
            {"type": "file", "oid": "0", "path": path, "size": hub.claimed_size or len(content)}
            for path, content in files.items()
        ]
        body = files[file] if file else json.dumps(listing if action else {"id": repository, "sha": COMMIT}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "HEAD":
            return
        if file:
            hub.downloads.append(file)
        self.wfile.write(body[: len(body) // 2])
        if file.endswith((".gguf", ".safetensors")):
            hub.halfway.set()
            hub.gate.wait()
        self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET

    def log_message(self, *args):
        """Stay silent."""


def tiny_smollm2(dtype="BF16"):
    """The files of a model whose every weight is 1.5."""
    texts = description("llama", added_tokens=[]) | {"tokenizer_config.json": {"chat_template": "{{ messages }}"}}
    return encoded(texts) | {"model.safetensors": safetensors("model.embed_tokens.weight", dtype)}


def tiny_smollm3():
    """Its weights are in shards, its template has a file, and its added tokens lie outside its vocabulary."""
    added = [{"id": 3, "content": "<code>", "special": False}, {"id": 2, "content": "<|im_end|>", "special": True}]
    return encoded(description("smollm3", added) | {"tokenizer_config.json": {}}) | {
        "chat_template.jinja": "{# ─ #}{{ messages }}".encode(),
        "model-00001-of-00002.safetensors": safetensors("model.embed_tokens.weight"),
        "model-00002-of-00002.safetensors": safetensors("model.layers.0.mlp.up_proj.weight"),
        "onnx/model.onnx": b"not needed",
    }


def description(model_type, added_tokens):
    sizes = "max_position_embeddings hidden_size intermediate_size"
    ones = "num_hidden_layers num_attention_heads num_key_value_heads bos_token_id eos_token_id rope_theta rms_norm_eps"
    return {
        "config.json": {"model_type": model_type} | dict.fromkeys(sizes.split(), 32) | dict.fromkeys(ones.split(), 1),
        "tokenizer.json": {"model": {"vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]}, "added_tokens": added_tokens},
    }


def encoded(texts):
    return {name: json.dumps(text).encode() for name, text in texts.items()}


def safetensors(name, dtype="BF16"):
    weights = np.full((2, 32), 0x3FC0, np.uint16).tobytes()
    header = json.dumps({name: {"dtype": dtype, "shape": [2, 32], "data_offsets": [0, len(weights)]}}).encode()
    return len(header).to_bytes(8, "little") + header + weights
