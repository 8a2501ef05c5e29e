"""The policy and the parsers. No test here connects anywhere."""

import ssl
from contextlib import suppress
from ipaddress import IPv4Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.network_policy import (
    NetworkPolicy,
    address_of,
    destination,
    name_of,
    scope_of,
)
from agent_entry.runtime.sandbox import shell
from agent_entry.runtime.sandbox.network import protocols

PUBLIC, PRIVATE = "93.184.215.14", "192.168.1.5"
SCOPES = {
    "local": "127.0.0.1 ::1 0.0.0.0 :: ::ffff:127.0.0.1",
    "public": f"{PUBLIC} 2606:4700::1111 64:ff9b::5db8:d70e 198.18.0.5 172.32.0.1 168.63.129.17",
    "private": "10.0.0.1 172.31.0.1 100.64.0.1 fd12::1 fec0::1 ::ffff:10.0.0.1 127.0.0.2",
    "link-local": "169.254.169.254 fe80::1 168.63.129.16 100.100.100.200 fd00:ec2::254 127.0.0.11 "
    "64:ff9b::a9fe:a9fe",
    "reserved": "224.0.0.1 ff02::1 255.255.255.255 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 0.1.2.3",
}


def policy(text):
    return NetworkPolicy.parse({"AGENT_NETWORK": text})


def allows(text, host, port, resolves_to=PUBLIC):
    rules = policy(text)
    if address := address_of(host):
        return bool(rules.for_address(address, port))
    name = name_of(host)
    may = name and rules.may_resolve(name, port)
    return bool(may and rules.for_resolved(name, ip_address(resolves_to), port))


@pytest.mark.parametrize("scope", SCOPES)
def test_scopes(scope):
    assert {scope_of(address_of(one)) for one in SCOPES[scope].split()} == {scope}
    for text, open_scopes in (
        ("off", ""),
        ("public", "public"),
        ("private,public", "public private"),
    ):
        is_open = scope in ("local", *open_scopes.split())
        assert {allows(text, one, 80) for one in SCOPES[scope].split()} == {is_open}


@pytest.mark.parametrize(
    ("text", "allowed", "refused"),
    [
        ("API.Example.com.", ("api.example.COM.", 443), ("api.example.com", 80)),
        ("example.com", ("example.com", 443, PRIVATE), ("a.example.com", 443)),
        ("example.com", ("example.com", 443), ("example.com", 443, "169.254.169.254")),
        ("imap.example.com:993", ("imap.example.com", 993), ("imap.example.com", 443)),
        ("*.example.com", ("a.b.example.com", 443), ("example.com", 443)),
        ("*.example.com", ("a.example.com", 443), ("badexample.com", 443)),
        ("*.example.com", ("a.example.com", 443), ("a.example.com", 443, PRIVATE)),
        ("*.example,private", ("a.example", 443, PRIVATE), ("fd12::1%x.example", 443)),
        ("*.example", ("a.example", 443), ("bad.test\0.example", 443)),
        ("bücher.example", ("xn--bcher-kva.example", 443), ("bucher.example", 443)),
        ("public", ("any.test", 22), ("any.test", 22, PRIVATE)),
        ("public", ("1e100.net", 80), ("127.1", 80)),
        ("public", ("0x.test", 80), ("0x7f000001", 80)),
        ("private", (PRIVATE, 80), ("nas.lan", 80, PRIVATE)),
        (f"{PRIVATE}:8123", (PRIVATE, 8123), (PRIVATE, 80)),
        ("10.1.0.0/16 \n[fd12::1]:80,", ("fd12::1", 80), ("10.2.0.1", 80)),
        ("10.1.0.0/16", ("::ffff:10.1.2.3", 22), ("10.0.255.255", 22)),
        ("0.0.0.0/0", (PRIVATE, 1), ("169.254.169.254", 80)),
        ("169.254.1.2", ("169.254.1.2", 80), ("169.254.169.254", 80)),
    ],
)
def test_an_entry_allows_its_destination_and_not_one_like_it(text, allowed, refused):
    assert (allows(text, *allowed), allows(text, *refused)) == (True, False)


@pytest.mark.parametrize(
    "entry",
    [
        *("https://u:hunter2@a.test", "a.test/hunter2", "a.test:0", "a.test:65536", "a.test:"),
        *("*", "*.", "a.*.test", "a..test", "10.0.0.1/8", "10.0.0.256", "127.1", "fe80::1%eth0"),
        *(
            "open",
            "off",
            "public:443",
            "none",
            "False",
            "a.test;b.test",
            '"a.test"',
            "a.test #note",
        ),
    ],
)
def test_a_malformed_entry_is_numbered_and_not_quoted(entry):
    with pytest.raises(
        SettingError, match=r"AGENT_NETWORK.*entry [23] is not a destination"
    ) as error:
        policy(f"ok.test,{entry}")
    assert "hunter2" not in str(error.value)


def test_additions_count_unless_the_network_is_open():
    more = {"AGENT_NETWORK_MAIL": "imap.test:993", "MERCURY_AGENT_NETWORK_X": " ", "NETWORK_Y": "y"}
    assert EarlySettings(more | {"AGENT_NETWORK": "Open"}).network is None
    rules = EarlySettings(more | {"MERCURY_AGENT_NETWORK": "OFF"}).network.rules
    assert [rule.text for rule in rules] == ["imap.test:993"]
    with pytest.raises(SettingError, match="AGENT_NETWORK_MAIL"):
        EarlySettings({"AGENT_NETWORK": "off", "AGENT_NETWORK_MAIL": "http://a"}).check()


LABELS = st.lists(st.sampled_from(["a", "b", "ab", "x-1"]), min_size=1, max_size=3).map(".".join)
ADDRESSES = st.ip_addresses() | st.sampled_from(" ".join(SCOPES.values()).split())
HOSTS = LABELS | ADDRESSES.map(lambda one: address_of(str(one)))
PORTS = st.sampled_from([80, 443, 993])
ENTRIES = st.builds(destination, HOSTS, PORTS) | LABELS.map("*.{}".format) | st.just("public")


@settings(max_examples=60)
@given(st.lists(ENTRIES, max_size=4), ENTRIES, HOSTS, PORTS, ADDRESSES)
def test_an_entry_only_ever_adds_and_a_destination_allows_itself(entries, more, host, port, found):
    asked = str(host), port, str(address_of(str(found)))
    if allows(",".join(entries), *asked):
        assert allows(",".join([*entries, more]), *asked)
    assert allows(destination(host, port), str(host), port)


@settings(max_examples=100)
@given(st.text("a1.*:/[]%, \0é-", max_size=12))
def test_any_text_is_a_policy_or_a_clear_error(text):
    with suppress(SettingError):
        rules = policy(text).rules
        assert policy(",".join(rule.text for rule in rules)).rules == rules


def hello(name):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def question(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return b"id\1\0\0\1" + bytes(6) + labels + bytes([0, 0, kind, 0, 1])


def test_the_parsers_read_what_clients_send():
    assert [protocols.server_name(hello(name)) for name in ("A.test", None)] == ["a.test", ""]
    stand_ins = {"a.test": IPv4Address("198.18.0.2")}.get
    a, aaaa, full = (
        protocols.dns_answer(question(*asked), stand_ins)
        for asked in (["A.test"], ["a.test", 28], ["b.test"])
    )
    assert (a[:2], a[3] & 15, a[7], a[-4:]) == (b"id", 0, 1, bytes([198, 18, 0, 2]))
    assert [(one[3] & 15, one[7]) for one in (aaaa, full)] == [(0, 0), (3, 0)]
    assert protocols.proxy_request(b"CONNECT [::1]:993 HTTP/1.1\r\n\r\n") == ("::1", 993, b"")
    plain = b"GET http://a.test?q HTTP/1.1\r\nA: b\r\nProxy-Connection: keep-alive\r\n\r\n"
    sent_on = b"GET /?q HTTP/1.1\r\nA: b\r\nConnection: close\r\n\r\n"
    assert protocols.proxy_request(plain) == ("a.test", 80, sent_on)


def test_a_hello_with_two_names_or_in_two_records_is_refused():
    whole = hello("aaaa.test")
    twice = whole.replace(b"\0\0\x09aaaa.test", b"\0\0\3a.b\0\0\3c.d")
    for record in (twice, whole[:3] + (50).to_bytes(2) + whole[5:55]):
        with pytest.raises(ValueError, match=r"single name|cut short"):
            protocols.server_name(record)


SAMPLES = {
    protocols.server_name: hello("a.test"),
    protocols.proxy_request: b"GET http://a.test:80/b HTTP/1.1\r\nHost: a\r\n\r\n",
    lambda data: protocols.dns_answer(data, lambda _: IPv4Address(1)): question("a.test"),
}


@settings(max_examples=200)
@given(
    st.sampled_from(list(SAMPLES)), st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3)
)
def test_damaged_input_gives_a_value_or_a_value_error(parse, at, removed, added):
    sample = SAMPLES[parse]
    at %= len(sample)
    with suppress(ValueError):
        assert isinstance(parse(sample[:at] + added + sample[at + removed :]), str | bytes | tuple)


def verdict(machine, number, *arguments, audit=None):
    """Run the filter as the kernel would."""
    words = [number, audit or shell.ARCHITECTURES[machine][0], 0, 0]
    words += [half for one in (*arguments, *[0] * 6) for half in (one & 0xFFFFFFFF, 0)]
    program, at, value = shell.program(machine, "gateway", [-1, *range(7, 116)]), 0, 0
    assert max(max(true, false) for _, true, false, _ in program) < 256
    while True:
        code, true, false, constant = program[at]
        if code == 0x06:
            return {0x7FFF0000: "allow", 0x7FC00000: "ask"}.get(constant, "refuse")
        value = {0x20: words[constant // 4 % len(words)], 0x54: value & constant}.get(code, value)
        at += 1 + (true if (value & constant if code == 0x45 else value == constant) else false)


@pytest.mark.parametrize(
    ("machine", "socket", "connect", "sendmsg", "kill"),
    [("x86_64", 41, 42, 46, 62), ("aarch64", 198, 203, 211, 129)],
)
def test_the_filter_of_each_processor(machine, socket, connect, sendmsg, kill):
    allowed = [(socket, 2, 0x80801), (socket, 10, 1, 6), (socket, 16, 3), (sendmsg, 1, 0, 0x4000)]
    refused = [
        (socket, 2, 2, 1),
        (socket, 1, 2),
        (socket, 2, 1, 262),
        (socket, 40, 1),
        (sendmsg, 1, 0, 0x20004000),
    ]
    assert {verdict(machine, *call) for call in [*allowed, (kill, 200), (0,)]} == {"allow"}
    refused += [(kill, 7), (kill, -1), (425,), (0x40000000 | connect,)]
    assert {verdict(machine, *call) for call in refused} == {"refuse"}
    assert verdict(machine, socket, 2, 2) == "ask"
    assert (verdict(machine, connect), verdict(machine, 0, audit=0x40000003)) == ("ask", "refuse")
