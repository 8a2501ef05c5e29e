"""Print site.test's address, as a program with its own UDP resolver finds it."""

import re
import socket
import sys
from pathlib import Path

server = (re.search(r"(?m)^nameserver (\S+)", Path("/etc/resolv.conf").read_text())[1], 53)
question = b"\x12\x34\1\0\0\1\0\0\0\0\0\0\4site\4test\0\0\1\0\1"
with socket.socket(type=socket.SOCK_DGRAM) as client:
    client.settimeout(5)
    if sys.argv[1] == "connected":
        client.connect(server)
        client.send(question)
        answer = client.recv(512)
    else:
        client.sendto(question, server)
        answer, sender = client.recvfrom(512)
        assert sender == server, f"a resolver would discard an answer from {sender}"
print(socket.inet_ntoa(answer[-4:]))
