import ssl
import time
from email.utils import formatdate

import pytest

from ferrule.errors import ContextOverflowError, ModelAccessError, ModelError, ModelRefusal, TransientModelError
from ferrule.models import Model
from ferrule_providers import Failure


def explain(failure, ever_answered=True):
    return failure.explain("The server", "m", "check THE_KEY", ever_answered)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Bad image.", ModelError),
        (400, "API key not valid.", ModelAccessError),
        (400, "Your credit balance is too low.", ModelAccessError),
        (400, "You have reached your specified API usage limits.", ModelAccessError),
        (400, "The prompt triggered Azure OpenAI's content management policy.", ModelRefusal),
        (400, "<400> InternalError.Algo.InvalidParameter: no", ModelError),
        (403, "This model requires moderation. Your input was flagged.", ModelRefusal),
        (429, "Request too large for m in organization o on tokens per min (TPM).", ContextOverflowError),
        (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000.", TransientModelError),
        (401, "Who are you?", ModelAccessError),
        (402, "Pay up.", ModelAccessError),
        (403, "Not yours.", ModelAccessError),
        (404, "No such model.", ModelError),
        (408, "Too slow.", TransientModelError),
        (413, "Too large.", ContextOverflowError),
        (429, "You exceeded your current quota.", ModelAccessError),
        (429, "You exceeded your current quota. Please retry in 12.5s.", TransientModelError),
        (429, "Too many tokens, please wait.", TransientModelError),
        (500, "The request exceeds the available context size.", ContextOverflowError),
        (500, "Oops.", TransientModelError),
        (501, "Not implemented.", ModelError),
        (529, "Overloaded.", TransientModelError),
    ],
)
def test_kinds(status, message, kind):
    error = explain(Failure.from_body({"error": {"message": message}}, status))
    assert type(error) is kind
    assert f"HTTP {status}: {message.rstrip('.')}" in str(error)


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("This model's maximum context length is 128000 tokens. However, you sent 130001.", 128000),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200000),
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 200000),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1048576),
        ("request (5000 tokens) exceeds the available context size (4096 tokens)", 4096),
        ({"error": {"message": "over the context size", "n_prompt_tokens": 5000, "n_ctx": 2048}}, 2048),
        ("`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000", 8192),
        ("Too large for a model with 32,768 maximum context length", 32768),
        ({"error": {"message": "No.", "code": "context_length_exceeded"}}, None),
        ("Input tokens exceed the configured limit of 272000 tokens. Yours are 300000.", 272000),
        ("You passed 9000 tokens, but the maximum input length is 8192 tokens", 8192),
        ("Your request exceeded model token limit: 262144 (requested: 300000)", 262144),
        ("<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]", 129024),
        ("Current length is 9000 while limit is 8192", 8192),
        ("Request too large for m on tokens per min (TPM): Limit 30000, Requested 35000.", 30000),
        ("Prompt exceeds max length", None),
        ("Input is too long for requested model.", None),
    ],
)
def test_an_overflow_gives_the_limit_and_never_the_size_of_the_request(body, limit):
    error = explain(Failure.from_body(body, 400))
    assert (type(error), error.limit) == (ContextOverflowError, limit)


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"Retry-After": "3"}, "", 3),
        ({"retry-after": "3", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": "-1"}, "", 0),
        ({"Retry-After": formatdate(0, usegmt=True)}, "", 0),
        ({"Retry-After": "nan"}, "", None),
        ({"Retry-After": "soon"}, "Please try again in 120ms.", 0.12),
        ({}, "Please try again in 1m12.5s. See the docs", 72.5),
        ({}, "Retry after 2 minutes 5 seconds.", 125),
        ({}, "{'retryDelay': '34s'}", 34),
        ({}, "", None),
    ],
)
def test_retry_after(headers, message, seconds):
    assert explain(Failure(message, 429, headers=headers)).retry_after == seconds


def test_retry_after_as_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    assert Failure("", 503, headers={"Retry-After": formatdate(1030, usegmt=True)}).retry_after == 30


def test_an_error_inside_a_reply_has_its_own_status_or_counts_as_the_servers():
    assert type(explain(Failure.from_body({"message": "No credit.", "code": 402}))) is ModelAccessError
    assert type(explain(Failure.from_body({"message": "Overloaded"}))) is TransientModelError


def test_long_text_and_web_pages_become_one_short_line():
    assert "(HTTP 502: Bad gateway)" in str(explain(Failure("<html>\n<title>Bad gateway</title>" + "x" * 9000, 502)))
    assert len(str(explain(Failure("word\n" * 1_000_000, 400)))) < 600


@pytest.mark.parametrize(
    ("status", "body", "limited"),
    [(429, "Slow down.", True), (None, {"code": "rate_limit_exceeded"}, True), (503, "Overloaded.", False)],
)
def test_a_rate_limit_is_waited_out_for_over_a_minute(status, body, limited):
    error = explain(Failure.from_body(body, status))
    waits = (Model.retry_policy.wait_after(error, attempt) for attempt in range(1, 20))
    assert (sum(filter(None, waits)) > 60) is limited


def test_a_gateways_error_gives_the_providers_words():
    body = {"error": {"message": "Provider returned error", "metadata": {"raw": '{"message": "Bad role"}'}}}
    assert "HTTP 400: Bad role" in str(explain(Failure.from_body(body, 400)))


class ConnectTimeout(Exception):
    pass


@pytest.mark.parametrize(
    ("cause", "ever_answered", "kind", "advice"),
    [
        (ConnectionRefusedError(), False, TransientModelError, "cannot be reached"),
        (ConnectTimeout(), False, ModelError, "cannot be reached"),
        (ConnectTimeout(), True, TransientModelError, "cannot be reached"),
        (TimeoutError(), False, TransientModelError, "raise the timeout"),
        (ConnectionResetError(), True, TransientModelError, "broke off"),
        (ssl.SSLCertVerificationError(), True, ModelError, "SSL_CERT_FILE"),
        (KeyError("x"), True, ModelError, "RuntimeError: wrapped"),
    ],
)
def test_network_faults_are_found_among_the_causes(cause, ever_answered, kind, advice):
    wrapper = RuntimeError("wrapped")
    wrapper.__cause__ = cause
    error = explain(Failure.from_exception(wrapper), ever_answered)
    assert type(error) is kind
    assert advice in str(error)
