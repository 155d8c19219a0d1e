"""The allow-list's rules by themselves. Nothing here opens a socket."""

from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.errors import ConfigurationError
from ferrule_sandbox import RemotePythonExecutor, options
from ferrule_sandbox.network import AllowList, HostRule, Refusal, is_public

NOT_PUBLIC = """
0.0.0.0 0.1.2.3 10.1.2.3 100.64.0.1 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16 169.254.169.254 172.16.0.1
172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1 ff0e::1
"""
PUBLIC = "1.1.1.1 8.8.8.8 100.128.0.1 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"


def test_the_classifier():
    assert [text for text in NOT_PUBLIC.split() if is_public(ip_address(text))] == []
    assert [text for text in PUBLIC.split() if not is_public(ip_address(text))] == []


@pytest.mark.parametrize(
    ("entries", "host", "address", "port", "outcome"),
    [
        ("api.example.com", "api.example.com", "8.8.8.8", 22, "open"),
        ("api.example.com", "a.api.example.com", "8.8.8.8", 443, "unlisted"),
        ("api.example.com", "8.8.8.8", "8.8.8.8", 443, "unlisted"),
        ("api.example.com:443", "api.example.com", "8.8.8.8", 80, "unlisted"),
        ("*.example.org", "a.b.example.org", "8.8.8.8", 443, "open"),
        ("*.example.org", "example.org", "8.8.8.8", 443, "unlisted"),
        ("*.example.org", "anexample.org", "8.8.8.8", 443, "unlisted"),
        ("*.8.8", "8.8.8.8", "8.8.8.8", 443, "unlisted"),
        ("wiki.corp", "wiki.corp", "10.0.0.1", 443, "private"),
        ("wiki.corp 10.0.0.0/8", "wiki.corp", "10.0.0.1", 443, "open"),
        ("wiki.corp 10.0.0.1:443", "wiki.corp", "10.0.0.1", 22, "private"),
        ("10.0.0.0/8", "wiki.corp", "10.0.0.1", 443, "unlisted"),
        ("10.0.0.0/8", "10.0.0.1", "10.0.0.1", 443, "open"),
        ("127.0.0.1:8080", "127.0.0.1", "127.0.0.1", 8081, "unlisted"),
        ("[::1]:8080", "::1", "::1", 8080, "open"),
        ("localhost:8080", "localhost", "::1", 8080, "open"),
        ("localhost:8080", "localhost", "10.0.0.1", 8080, "private"),
        ("*", "any.example", "8.8.8.8", 443, "open"),
        ("*", "8.8.8.8", "8.8.8.8", 443, "open"),
        ("*", "10.0.0.1", "10.0.0.1", 443, "unlisted"),
        ("*", "localhost", "127.0.0.1", 443, "private"),
    ],
)
def test_what_a_list_permits(entries, host, address, port, outcome):
    def judge():
        allowed.check(host, port)
        return allowed.permitted(host, port, [ip_address(address)])

    allowed = AllowList(entries.split())
    if outcome == "open":
        assert judge() == [ip_address(address)]
    else:
        with pytest.raises(Refusal, match={"unlisted": "not on the allow-list", "private": "not public"}[outcome]):
            judge()


def test_entries_get_one_spelling():
    given = [" API.Example.com. ", "api.example.com", "*.Faß.de", "https://a.test/", "[::FFFF:10.0.0.1]:80", "0:0::1"]
    assert options.network(given) == ["api.example.com", "*.xn--fa-hia.de", "a.test:443", "10.0.0.1:80", "::1"]
    assert [options.network(each) for each in ([], False, True)] == [False, False, True]


@pytest.mark.parametrize(
    "entry",
    [
        None,
        80,
        "",
        "a b",
        "a,b",
        "a.test/path",
        "a.test?x",
        "me@a.test",
        "a.test:0",
        "a..test",
        "a.*.test",
        "*.10.0.0.1",
    ],
)
def test_an_entry_that_would_mislead_is_refused(entry):
    with pytest.raises(ConfigurationError, match="cannot be allowed"):
        options.network([entry])


@pytest.mark.parametrize("value", ["api.example.com", None, 1, {"allow": []}, [f"{n}.test" for n in range(1001)]])
def test_another_kind_of_value_is_refused(value):
    with pytest.raises(ConfigurationError, match=r"network (must be True, False or a list|may list 1,000)"):
        options.network(value)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"aZ1.:*/[]%@ßé。 ", "::", "10.0.0.1", "*.", "http://", "80"]), max_size=6).map("".join)
)
def test_an_entry_is_refused_or_means_the_same_when_it_is_written_out(entry):
    try:
        rule = HostRule.parse(entry)
    except ConfigurationError:
        return
    assert HostRule.parse(str(rule)) == rule


def test_an_executor_refuses_a_list_unless_it_says_that_it_enforces_one():
    with pytest.raises(ConfigurationError, match="cannot enforce a network allow-list"):
        RemotePythonExecutor(network=["api.example.com"])
