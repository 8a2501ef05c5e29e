"""Ways to a provider on which Bun and Node differ: SOCKS, HTTP/2 and a private certificate."""

import json
import shlex
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import zlib
from contextlib import contextmanager, suppress

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.support.bot import OPUS, bash, write
from tests.support.host import host_message


def copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def socks_proxy():
    """A SOCKS5 proxy to this machine's ports, and the ports that it was asked for."""
    asked = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(300)
            self.request.sendall(b"\5\0")
            asked.append(int.from_bytes(self.request.recv(300)[-2:]))
            with socket.create_connection(("127.0.0.1", asked[-1])) as server:
                self.request.sendall(b"\5\0\0\1" + bytes(6))
                threading.Thread(target=copy, args=(server, self.request), daemon=True).start()
                copy(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}", asked
        proxy.shutdown()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("making a certificate needs openssl, which is not installed")
    path = tmp_path_factory.mktemp("tls") / "own.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own"
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    files = ("-keyout", path.with_suffix(".key"), "-out", path)
    subprocess.run(["openssl", *request.split(), *names, *files], check=True, capture_output=True)
    return path


def ask_over_tls(bot, certificate, *steps, **env):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    model = ScriptedModel(in_order(*steps, Step("Fine.")))
    model.socket = context.wrap_socket(model.socket, server_side=True)
    with model:
        providers = json.loads(json.dumps(model.providers()).replace("http:", "https:"))
        return bot.run_against(model, MODEL_PROVIDERS=providers, **{"MODEL_CHAIN": [OPUS], **env})


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy"])
def test_a_socks_proxy_is_used(bot, certificate, pi_on_node, variable):
    bot.env["NODE_EXTRA_CA_CERTS"] = certificate
    with socks_proxy() as (address, asked):
        assert (ask_over_tls(bot, certificate).reply, asked) == ("Fine.", [])
        proxy = {variable: f"socks5://{address}", "NO_PROXY": "", "no_proxy": ""}
        assert ask_over_tls(bot, certificate, **proxy).reply == "Fine."
    assert len(asked) == 1


@pytest.mark.parametrize("runtime", ["pi", "pi_on_node"])
@pytest.mark.parametrize("provider", ["anthropic/claude-opus-4-8", "google/gemini-2.5-flash"])
def test_an_unknown_certificate_fails_at_once_with_its_remedy(
    request, bot, certificate, runtime, provider
):
    name, model = provider.split("/")
    env = {"PI_BIN": request.getfixturevalue(runtime), "TRACE_RUNS": "on"}
    env["MODEL_CHAIN"] = [{"provider": name, "model": model}]
    error = ask_over_tls(bot, certificate, **env).error
    assert "certificate is not trusted" in error
    assert error.endswith("MERCURY_NODE_EXTRA_CA_CERTS=/home/mercury/.pi/agent/.pi/ca.pem.")
    assert host_message(error) != "outage"
    assert (bot.io / "trace.jsonl").read_text().count('"certificate"') == 1


def test_the_remedy_for_a_certificate_works(bot, certificate):
    ca = bot.write_global(".pi/ca.pem", certificate.read_text())
    assert ask_over_tls(bot, certificate, bash("true"), NODE_EXTRA_CA_CERTS=ca).reply == "Fine."


def bedrock_event(kind, body):
    """One message of AWS's event stream."""
    fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(body).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
    return message + zlib.crc32(message).to_bytes(4)


# It sends the whole reply with the headers, over HTTP/2.
BEDROCK = """
const [status, reply] = [process.argv[1], require("fs").readFileSync(process.argv[2])];
const server = require("http2").createServer((request, response) =>
  request.resume().on("end", () => response.writeHead(Number(status)).end(reply)));
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
"""


def ask_bedrock(bot, pi_on_node, status, reply):
    node = shlex.split(pi_on_node.read_text().splitlines()[-1])[1]
    command = [node, "-e", BEDROCK, str(status), write(bot.root / "reply", reply)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            provider = {"baseUrl": f"http://127.0.0.1:{int(server.stdout.readline())}"}
            provider |= {"api": "bedrock-converse-stream", "apiKey": "k", "models": [{"id": "m"}]}
            bot.env |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
            bot.env |= {"MODEL_CHAIN": [{"provider": "amazon-bedrock", "model": "m"}]}
            return bot.run(MODEL_PROVIDERS={"amazon-bedrock": provider}, MODEL_RETRY_MAX_PER_LEG=0)
        finally:
            server.kill()


@pytest.mark.parametrize("words", [1, 40, 3000])
def test_a_bedrock_reply_that_arrives_at_once_is_whole(bot, pi_on_node, words):
    texts = [f"w{number}." for number in range(words)]
    deltas = ({"contentBlockIndex": 0, "delta": {"text": text}} for text in texts)
    events = [
        bedrock_event("messageStart", {"role": "assistant"}),
        *(bedrock_event("contentBlockDelta", delta) for delta in deltas),
        bedrock_event("contentBlockStop", {"contentBlockIndex": 0}),
        bedrock_event("messageStop", {"stopReason": "end_turn"}),
    ]
    assert ask_bedrock(bot, pi_on_node, 200, b"".join(events)).reply == "".join(texts)


def test_so_is_a_bedrock_error(bot, pi_on_node):
    error = ask_bedrock(bot, pi_on_node, 400, '{"message": "Pick another region."}').error
    assert "Pick another region" in error
