import ssl
import time
from email.utils import formatdate

import pytest

from ferrule.errors import ContextOverflowError, ModelAccessError, ModelError, TransientModelError
from ferrule_providers import Failure


def explain(failure, ever_answered=True):
    return failure.explain("The server", "m", "check THE_KEY", ever_answered)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Bad image.", ModelError),
        (400, "API key not valid.", ModelAccessError),
        (400, "Your credit balance is too low.", ModelAccessError),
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
