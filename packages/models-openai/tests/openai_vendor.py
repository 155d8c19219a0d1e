"""Stand-ins at the vendors' addresses, and the schema that the SDK's generated types publish."""

from functools import cache

import httpx2
import jsonschema
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import TypeAdapter

from ferrule_models_openai import OpenAIModel


class Vendor(httpx2.HTTPTransport):
    """Takes each request to the loopback stand-in for its API, whatever host it names."""

    def __init__(self, responses, chat):
        super().__init__()
        self.responses, self.chat, self.apis = responses, chat, []

    def handle_request(self, request):
        self.apis.append("responses" if request.url.path.endswith("/responses") else "chat")
        port = httpx2.URL(getattr(self, self.apis[-1]).url).port
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=port)
        return super().handle_request(request)

    def client_kwargs(self, **more):
        return {"http_client": httpx2.Client(transport=self, trust_env=False), **more}

    def model(self, model_id="gpt-6.2-sol", kind=OpenAIModel, **options):
        return kind(model_id, api_key="k", client_kwargs=self.client_kwargs(), **options)


@cache
def request_schema():
    """Closed, since the vendor refuses a field that it does not know."""
    schema = TypeAdapter(ResponseCreateParams).json_schema()
    for definition in schema["$defs"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    return jsonschema.Draft202012Validator(schema)
