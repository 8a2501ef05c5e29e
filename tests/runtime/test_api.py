import itertools
import shutil
import socket
import ssl
import subprocess
import threading
import time

import pytest

from agent_entry.runtime.api import MAX_REPLY_BYTES, ApiError, HostApi
from tests.support.host_api import StandInHost, sample

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def whoami(url, caller="api:alice", **options):
    return HostApi(url, caller, "main", **options).request("GET", "/whoami")


def ask(answer, **options):
    with StandInHost({"GET /api/whoami": answer}) as host:
        return whoami(host.url, **options)


def writing(pieces, pause=0.0):
    def write(stream):
        for piece in pieces:
            stream.write(piece)
            time.sleep(pause)

    return write


@pytest.mark.parametrize(
    "wire",
    [
        OK + b'Content-Length: 8\r\n\r\n{"a": 1}surplus',
        CHUNKED + b'3;note=x\r\n{"a\r\n5\r\n": 1}\r\n0\r\nTrailer: x\r\n\r\n',
        OK + b'\r\n{"a": 1}',
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b'\r\n{"a": 1}',
    ],
    ids=["content-length", "chunked", "close-delimited", "after-interim"],
)
@pytest.mark.parametrize("step", [1, 1000], ids=["bytewise", "whole"])
def test_every_framing_gives_the_parsed_body(wire, step):
    pieces = [wire[start : start + step] for start in range(0, len(wire), step)]
    assert ask(writing(pieces, pause=0.0005)) == {"a": 1}


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (b"", "closed the connection"),
        (OK + b"Content-Length: 9\r\n\r\n{}", "closed the connection"),
        (CHUNKED + b"2\r\n{}\r\n", "closed the connection"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (CHUNKED + b"zz\r\n", "not HTTP"),
        (CHUNKED + b"1\r\n{}\r\n0\r\n\r\n", "not HTTP"),
        (OK + b"\r\n<html>", "not JSON"),
        pytest.param(OK + b"\r\n" + b"[" * 100_000, "not JSON", id="deep"),
        pytest.param(OK + b"x" * 100_000, "not HTTP", id="endless-line"),
        (OK + b"Content-Length: %d\r\n\r\n" % (MAX_REPLY_BYTES + 1), "larger than"),
    ],
)
def test_a_broken_reply_is_an_api_error(wire, message):
    with pytest.raises(ApiError, match=message):
        ask(writing([wire]))


def test_an_endless_reply_is_cut_off():
    with pytest.raises(ApiError, match="larger than"):
        ask(writing(itertools.chain([OK + b"\r\n"], itertools.repeat(b" " * 2**20))))


@pytest.mark.parametrize("start", [OK, OK + b"\r\n"], ids=["headers", "body"])
def test_the_time_limit_ends_a_dripping_reply(start):
    with pytest.raises(ApiError, match=r"within 0\.2 s"):
        ask(writing(itertools.chain([start], itertools.repeat(b" ")), pause=0.01), timeout=0.2)


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (403, sample("roles-member-403"), "403 — Forbidden: requires 'roles.list' permission"),
        (400, {"error": {"why": "לא"}}, '400 — {"error":{"why":"לא"}}'),
        (502, b"Bad\nGateway", "502 — Bad Gateway"),
        (302, b"", "302 — (empty reply)"),
    ],
)
def test_a_refusal_gives_the_status_and_the_reason(status, body, message):
    with pytest.raises(ApiError) as caught:
        ask((status, body))
    assert (caught.value.status, str(caught.value)) == (status, message)


def test_credentials_echoed_by_the_host_are_redacted():
    with pytest.raises(ApiError) as caught:
        ask((401, {"error": "bad s3cret or t0ken"}), secret="s3cret", token="t0ken")
    assert str(caught.value) == "401 — bad [redacted] or [redacted]"


@pytest.mark.parametrize("field", ["caller", "secret", "token"])
@pytest.mark.parametrize("value", ["s3cret\r\nx-extra: 1", "s3cret\n", "s3cret\0", "s3cret\ud800"])
def test_a_value_unfit_for_a_header_is_neither_sent_nor_shown(field, value):
    with StandInHost({}) as host, pytest.raises(ApiError, match="cannot be sent") as caught:
        whoami(host.url, **{field: value})
    assert host.requests == []
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(("path", "body"), [("/a b", None), ("/a\r\n", None), ("/a", {1, 2})])
def test_a_request_that_cannot_be_encoded_is_not_sent(path, body):
    with StandInHost({}) as host, pytest.raises(ApiError, match="the request"):
        HostApi(host.url, "api:alice", "main").request("POST", path, body)
    assert host.requests == []


def test_an_exchange_carries_bytes_and_any_status_under_our_own_identity():
    forged = {"X-Mercury-Caller": "api:owner", "Authorization": "Bearer guess", "Accept": "a/b"}
    with StandInHost({"PATCH /api/x?y": (418, b"\xff\0")}) as host:
        api = HostApi(host.url, "api:alice", "main", secret="s3cret")
        reply = api.exchange("PATCH", "/x?y", b"[1]", forged)
    assert (reply.status, reply.content) == (418, b"\xff\0")
    assert ("content-length", "2") in reply.headers
    (request,) = host.requests
    sent = [request.headers[name.lower()] for name in forged]
    assert (sent, request.body) == (["api:alice", "Bearer s3cret", "a/b"], [1])


def test_a_request_is_not_sent_once_its_time_has_run_out(monkeypatch):
    look_up, given_up = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: given_up.wait(9) and look_up(*args))
    with StandInHost({"*": {}}) as host:
        with pytest.raises(ApiError, match=r"within 0\.2 s"):
            whoami(host.url, caller="late", timeout=0.2)
        given_up.set()
        time.sleep(0.1)
        whoami(host.url, caller="in time")
    assert [request.headers["x-mercury-caller"] for request in host.requests] == ["in time"]


def test_a_non_ascii_caller_is_sent_in_utf8():
    with StandInHost({"*": {}}) as host:
        whoami(host.url, caller="api:דנה")
    assert host.requests[0].headers["x-mercury-caller"] == "api:דנה"


@pytest.mark.parametrize(
    "url", ["", "host:80", "ftp://host", "http://", "http://host:99999", "http://me:pw@host"]
)
def test_a_malformed_url_is_an_api_error(url, tmp_path):
    with pytest.raises(ApiError, match=r"^API_URL must have the form"):
        whoami(url, socket_path=str(tmp_path / "unused"))


def test_a_url_may_have_a_host_name_and_a_path():
    with StandInHost({"GET /Bot/api/whoami": "found"}) as host:
        assert whoami(host.url.replace("127.0.0.1", "localhost") + "/Bot/") == "found"


def test_proxy_variables_are_ignored(monkeypatch):
    with StandInHost({"*": "proxy"}) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ask("direct") == "direct"


@pytest.fixture
def https_host(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=host "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with StandInHost({"*": "secure"}, tls=context) as host:
        yield host


def test_https_works_with_a_trusted_certificate(https_host, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    assert whoami(https_host.url) == "secure"


def test_https_refuses_an_unknown_certificate(https_host):
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        whoami(https_host.url)
