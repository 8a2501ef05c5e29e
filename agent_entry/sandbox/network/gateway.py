"""Make a command's connections for it, where the policy allows them."""

import errno
import os
import signal
import socket
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from agent_entry.network_policy import (
    TLS_PORT,
    Address,
    NetworkPolicy,
    Rule,
    address_of,
    destination,
    name_of,
    scope_of,
)
from agent_entry.sandbox import shell
from agent_entry.sandbox.network import protocols
from agent_entry.sandbox.network.listener import Held, Listener
from agent_entry.sandbox.network.streams import SECONDS, Upstream, pump, read, read_head

Verdict = Literal["allowed", "refused", "failed"]

MOST_RECORDS = 500  # Of each verdict.
_MOST_COMMANDS, _MOST_CONNECTIONS, _MOST_NAMES = 64, 128, 10_000
_DNS_PORT = 53
# Nothing listens at these. The addresses after the proxy's stand for names.
_PROXY = IPv4Address("198.18.0.1"), 3128
_UNLISTED = "not listed"


class Connection(NamedTuple):
    destination: str
    verdict: Verdict
    # The rule that allowed it, or why it was not made.
    reason: str
    call: str


class _Refused(OSError):
    def __init__(self, target: str, reason: str = _UNLISTED, verdict: Verdict = "refused") -> None:
        super().__init__(errno.EACCES, reason)
        self.record = partial(Connection, target, verdict, reason)


class _Route(NamedTuple):
    host: str
    port: int
    # Without addresses, the operator's proxy finds them.
    addresses: list[Address]
    rule: Rule


class Gateway:
    def __init__(
        self,
        policy: NetworkPolicy,
        environ: Mapping[str, str],
        folders: Collection[Path],
        api_socket: str,
    ) -> None:
        """`environ` is the tools'. They may use the Unix sockets in `folders`, and the host's
        `api_socket` only if they were told of it."""
        api = urlsplit(environ.get("API_URL", ""))
        with suppress(ValueError):
            port = api.port or (TLS_PORT if api.scheme == "https" else 80)
            policy = policy.with_host_api(api.hostname, port) if api.hostname else policy
        self._policy, self._folders, self._hosts = policy, folders, _hosts_file()
        self._upstream = Upstream.of(environ)
        self._api_socket, self._may_use_api_socket = api_socket, "API_SOCKET" in environ
        self._stand_ins: dict[str, IPv4Address] = {}
        self._names: dict[Address, str] = {}
        self._swapped: deque[int] = deque(maxlen=4096)
        self._calls: list[tuple[bytes, str]] = []
        self._records: dict[Connection, None] = {}
        self._counts, self._lock = Counter[str](), threading.Lock()
        self._commands = threading.Semaphore(_MOST_COMMANDS + 1)
        self._connections = threading.Semaphore(_MOST_CONNECTIONS)
        # An abstract name, which no tool can take over or connect to.
        name = f"agent-entry-{os.urandom(16).hex()}"
        self._door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._door.bind(f"\0{name}")
        self._door.listen()
        proxy, direct = (
            f"http://{destination(*_PROXY)}",
            f"localhost,127.0.0.1,::1,{api.hostname or ''}",
        )
        proxies = {
            "http_proxy": proxy,
            "https_proxy": proxy,
            "all_proxy": "",
            "no_proxy": direct.strip(","),
        }
        # Over TCP a question reaches our stub, and with ndots:0 it has no search domain added.
        given = (
            {"RES_OPTIONS": "use-vc ndots:0"} | proxies | {n.upper(): v for n, v in proxies.items()}
        )
        self.variables = {"GUARD_GATEWAY": name} | {shell.SET + n: v for n, v in given.items()}
        # Threads inherit the mask. Signals must go to the main one.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _start(self._commands, self._admit_commands)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def expect(self, call: str, command: str) -> None:
        """The wrapper tells its command, by which we know its tool call."""
        with self._lock:
            self._calls.append((command.encode(errors="replace")[: shell.COMMAND_BYTES], call))

    def records(self) -> list[Connection]:
        """Each once, the oldest first."""
        with self._lock:
            return list(self._records)

    @property
    def has_dropped_records(self) -> bool:
        return any(count > MOST_RECORDS for count in list(self._counts.values()))

    def close(self) -> None:
        with suppress(OSError):
            self._door.shutdown(socket.SHUT_RDWR)
        self._door.close()

    def _record(self, connection: Connection) -> None:
        with self._lock:
            if connection not in self._records:
                self._counts[connection.verdict] += 1
                if self._counts[connection.verdict] <= MOST_RECORDS:
                    self._records[connection] = None

    def _admit_commands(self) -> None:
        while True:
            wrapper, _ = self._door.accept()
            if not _start(self._commands, partial(self._serve_command, wrapper)):
                wrapper.close()

    def _serve_command(self, wrapper: socket.socket) -> None:
        with wrapper:
            wrapper.settimeout(SECONDS)
            told, (descriptor,), *_ = socket.recv_fds(wrapper, shell.COMMAND_BYTES + 1, 1)
            listener = Listener(descriptor)
            with self._lock:
                known = next((one for one in self._calls if one[0] == told[1:]), None)
                self._calls = [one for one in self._calls if one is not known]
            wrapper.send(b".")
        for held in listener:
            if not _start(
                self._connections, partial(self._serve_call, held, known[1] if known else "")
            ):
                held.answer(errno.EAGAIN)

    def _serve_call(self, held: Held, call: str) -> None:
        error, work = errno.EACCES, None
        try:
            error, work = self._connect(held, call)
        except _Refused as refusal:
            self._record(refusal.record(call))  # Before the tool hears of it, and ends.
        except OSError as failure:
            error = failure.errno or errno.ETIMEDOUT
        finally:
            held.answer(error)
        if work:
            work()

    def _connect(self, held: Held, call: str) -> tuple[int, Callable[[], None] | None]:
        """The call's error number and, if we stay on the line, what to do there."""
        try:
            raw = held.read()
        except PermissionError:
            raise _Refused("an unknown address", "its program cannot be read") from None
        family = int.from_bytes(raw[:2], sys.byteorder)
        if held.inode in self._swapped:  # Some clients call again to learn how it went.
            return errno.EISCONN, None
        if family == socket.AF_UNIX:
            return self._connect_unix(held, raw[2:]), None
        packed = (
            raw[4:8]
            if family == socket.AF_INET
            else raw[8:24]
            if family == socket.AF_INET6
            else b""
        )
        if not (address := address_of(packed)):
            return errno.EAFNOSUPPORT, None
        return self._connect_tcp(held, call, address, int.from_bytes(raw[2:4]))

    def _connect_tcp(
        self, held: Held, call: str, address: Address, port: int
    ) -> tuple[int, Callable[[], None] | None]:
        if port == _DNS_PORT:
            return self._stay(held, call, self._serve_dns)
        if (address, port) == _PROXY:
            return self._stay(held, call, partial(self._serve_proxy, call))
        if name := self._names.get(address):
            if not self._policy.may_resolve(name, port):
                raise _Refused(destination(name, port))
            return self._stay(
                held, call, lambda tool: self._carry(call, tool, self._route(name, port))
            )
        route = self._route_to_address(address, port)
        if route.rule.name:
            return self._stay(held, call, lambda tool: self._carry(call, tool, route))
        self._record(Connection(destination(route.host, port), "allowed", route.rule.text, call))
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as direct:
            direct.settimeout(SECONDS if held.is_blocking else 0)
            if (error := direct.connect_ex((str(address), port))) in (0, errno.EINPROGRESS):
                self._swap(held, direct)
        return error, None

    def _swap(self, held: Held, connection: socket.socket) -> None:
        self._swapped.append(os.fstat(connection.fileno()).st_ino)
        held.swap_in(connection)

    def _stay(
        self, held: Held, call: str, serve: Callable[[socket.socket], None]
    ) -> tuple[int, Callable[[], None]]:
        """Connect the tool to us at once, so that no slow server stalls its event loop."""
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname(), SECONDS) as theirs,
        ):
            ours, peer = server.accept()
            if peer != theirs.getsockname():
                raise OSError(errno.EAGAIN, "another process came first")
            self._swap(held, theirs)

        def work() -> None:
            with ours:
                try:
                    serve(ours)
                except _Refused as refusal:
                    self._record(refusal.record(call))

        return 0 if held.is_blocking else errno.EINPROGRESS, work

    def _connect_unix(self, held: Held, raw: bytes) -> int:
        """We connect with our own rights, so only to what the tools may have made themselves."""
        if not (path := os.fsdecode(raw.partition(b"\0")[0])):
            raise _Refused("an abstract Unix socket", "it may be outside the sandbox")
        start = "root" if path.startswith("/") else "cwd/"
        file = os.open(f"/proc/{held.pid}/{start}{path}", os.O_PATH)
        try:
            opened = f"/proc/self/fd/{file}"
            real = Path(os.readlink(opened))
            is_own = any(map(real.is_relative_to, self._folders))
            if not (self._may_use_api_socket if _is_file(file, self._api_socket) else is_own):
                raise _Refused(f"unix:{ascii(str(real))[1:-1]}", "it is outside the sandbox")
            for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                with socket.socket(socket.AF_UNIX, kind) as connection:
                    connection.setblocking(held.is_blocking)
                    if not (error := connection.connect_ex(opened)):
                        self._swap(held, connection)
                if error != errno.EPROTOTYPE:
                    break
            return error
        finally:
            os.close(file)

    def _route_to_address(self, address: Address, port: int) -> _Route:
        """A name from /etc/hosts reaches us as its address."""
        if rule := self._policy.for_address(address, port):
            return _Route(str(address), port, [address], rule)
        names = self._hosts.get(address, [])
        for name in names:
            if rule := self._policy.for_resolved(name, address, port):
                return _Route(name, port, [address], rule)
        raise _Refused(destination(names[0] if names else address, port))

    def _route(self, host: str, port: int) -> _Route:
        """The list is checked first. Then the name is resolved once, and that answer is used."""
        if address := address_of(host):
            return self._route_to_address(address, port)
        name, policy = name_of(host), self._policy
        target = destination(name or "a malformed name", port)
        addresses = [address for address, names in self._hosts.items() if name in names]
        if not (addresses or (name and policy.may_resolve(name, port))):
            raise _Refused(target)
        if (
            self._upstream
            and self._upstream.serves(name, port)
            and (rule := policy.for_name(name, port))
        ):
            return _Route(name, port, [], rule)
        try:
            answers = [] if addresses else socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
        except OSError:
            raise _Refused(target, "its name does not resolve", "failed") from None
        addresses += filter(None, (address_of(str(answer[4][0])) for answer in answers))
        rules = {one: rule for one in addresses if (rule := policy.for_resolved(name, one, port))}
        if not rules and not policy.may_resolve(name, port):
            raise _Refused(target)
        if not rules:
            scopes = " or ".join(sorted(set(map(scope_of, addresses))))
            raise _Refused(target, f"its address is {scopes or 'unusable'}")
        # If only the name allows one of them, the hello must be checked.
        return _Route(name, port, list(rules), max(rules.values(), key=lambda rule: rule.name))

    def _carry(self, call: str, tool: socket.socket, route: _Route, head: bytes = b"") -> None:
        target = destination(route.host, route.port)
        if route.port == TLS_PORT and route.rule.name:
            if head:
                raise _Refused(target, "it is not TLS")
            head = self._first_words(tool, route)
        with self._dial(route) as server:
            self._record(Connection(target, "allowed", route.rule.text, call))
            for end in (tool, server):
                end.settimeout(None)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (back := threading.Thread(target=pump, args=(server, tool), daemon=True)).start()
            try:
                # On other ports the server may speak first, so this could not wait for the tool.
                server.sendall(head or (self._first_words(tool, route) if route.rule.name else b""))
                pump(tool, server)
            except OSError as error:
                if isinstance(error, _Refused):
                    self._record(error.record(call))
                server.shutdown(socket.SHUT_RDWR)
            finally:
                back.join()

    def _first_words(self, tool: socket.socket, route: _Route) -> bytes:
        """Many sites share an address, so a TLS hello must name one that is allowed."""
        target, must_be_tls = destination(route.host, route.port), route.port == TLS_PORT
        if not (first := tool.recv(1)):  # A browser opens connections that it never uses.
            raise OSError(errno.ENOTCONN, "the tool has hung up")
        if first != protocols.TLS_HANDSHAKE and not must_be_tls:
            return first
        try:
            record = first + (read(tool, 4) if first == protocols.TLS_HANDSHAKE else b"")
            record += read(tool, int.from_bytes(record[3:]))
            name = protocols.server_name(record)
        except ValueError:
            raise _Refused(target, "it is not TLS") from None
        if not self._policy.for_name(name, route.port) and (name or must_be_tls):
            raise _Refused(
                destination(name or route.host, route.port), "its TLS hello names no listed host"
            )
        return record

    def _dial(self, route: _Route) -> socket.socket:
        cause = ""
        for address in list(map(str, route.addresses)) or [""]:
            try:
                if self._upstream and self._upstream.serves(route.host, route.port):
                    return self._upstream.tunnel(route.host, route.port)
                return socket.create_connection((address, route.port), SECONDS)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "") or "no answer"
        raise _Refused(destination(route.host, route.port), cause.lower(), "failed")

    def _serve_dns(self, tool: socket.socket) -> None:
        tool.settimeout(SECONDS)
        while True:
            query = read(tool, int.from_bytes(read(tool, 2)))
            answer = protocols.dns_answer(query, self._stand_in)
            tool.sendall(len(answer).to_bytes(2) + answer)

    def _stand_in(self, name: str) -> IPv4Address | None:
        """A name that is not allowed gets one too, so that its refusal can name it."""
        with self._lock:
            if name not in self._stand_ins and len(self._names) < _MOST_NAMES:
                self._stand_ins[name] = address = _PROXY[0] + 1 + len(self._names)
                self._names[address] = name
            return self._stand_ins.get(name)

    def _serve_proxy(self, call: str, tool: socket.socket) -> None:
        try:
            request = protocols.proxy_request(read_head(tool))
        except ValueError:
            raise _Refused("the proxy", "it takes only CONNECT and http:// requests") from None
        try:
            route = self._route(request.host, request.port)
        except _Refused as refusal:
            self._record(connection := refusal.record(call))
            status = b"403 Forbidden" if connection.verdict == "refused" else b"502 Bad Gateway"
            tool.sendall(b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
            return
        if not request.head:
            tool.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        self._carry(call, tool, route, request.head)


def _start(room: threading.Semaphore, work: Callable[[], None]) -> bool:
    """In a thread, if there is room. A tool may hang up, or send nonsense, at any point."""

    def run() -> None:
        try:
            with suppress(OSError, ValueError, RuntimeError):
                work()
        finally:
            room.release()

    if not room.acquire(blocking=False):
        return False
    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # The container is at its process limit.
        room.release()
        return False
    return True


def _is_file(descriptor: int, path: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False


def _hosts_file() -> dict[Address, list[str]]:
    names: dict[Address, list[str]] = {}
    with suppress(OSError):
        for line in Path("/etc/hosts").read_text(errors="replace").splitlines():
            first, *others = line.partition("#")[0].split() or [""]
            if address := address_of(first):
                names.setdefault(address, []).extend(filter(None, map(name_of, others)))
    return names
