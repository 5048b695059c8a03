#!/usr/bin/env python3
"""A client of hapax's KV program that uses only Python's standard library.

It speaks version 3 over TCP. Each write carries a session and a sequence number, so
the client can send it again on a new connection, and the server still runs it once.

    kv.py HOST:PORT get KEY
    kv.py HOST:PORT put|append KEY VALUE
"""

import contextlib
import os
import socket
import struct
import sys
import time

# These numbers come from kvprog/kv.x.
PROGRAM, VERSION = 0x20004B56, 3
GET, WRITE, OPEN, RENEW, CLOSE = 1, 2, 3, 4, 5
OP_PUT, OP_APPEND = 2, 3
OK, NOENT, FIRST_REFUSAL, UNAVAILABLE, UNKNOWN = 0, 1, 10, 11, 20

SYSTEM_ERR = 5  # from RFC 5531
LAST_FRAGMENT = 1 << 31
MAX_REPLY = 2 << 20


class Failed(Exception):
    """The call changed nothing."""


class OutcomeUnknown(Exception):
    """The write may have run, or may yet run."""


def opaque(data: bytes) -> bytes:
    """Encode bytes as XDR does: a length, the bytes, and padding to four."""
    return struct.pack(">I", len(data)) + data + bytes(-len(data) % 4)


def value_of(entry: bytes) -> bytes:
    """Take the value from a kv_entry."""
    _revision, length = struct.unpack_from(">QI", entry)
    return entry[12:12 + length]


class Client:
    """A client that makes one call at a time. Use one for each thread."""

    def __init__(self, host: str, port: int, timeout: float = 10) -> None:
        self._address = (host, port)
        self._timeout = timeout
        self._socket: socket.socket | None = None
        self._xid = int.from_bytes(os.urandom(4), "big")
        self._session = b""
        self._seq = 0
        self._lease = 0.0
        self._renew_at = 0.0

    def get(self, key: bytes) -> bytes | None:
        """Return the key's value, or None if there is no such key."""
        status, entry = self._call(GET, opaque(key))
        if status == NOENT:
            return None
        if status != OK:
            raise Failed(f"the server gave status {status}")
        return value_of(entry)

    def put(self, key: bytes, value: bytes) -> None:
        """Replace the key's value."""
        self._write(OP_PUT, key, value)

    def append(self, key: bytes, value: bytes) -> bytes:
        """Extend the key's value, and return the value that it had before."""
        return value_of(self._write(OP_APPEND, key, value))

    def close(self) -> None:
        """End the session. If the server is away, the session's lease ends it."""
        if self._session:
            with contextlib.suppress(OSError, Failed):
                self._exchange(CLOSE, self._session)
            self._session = b""
        self._disconnect()

    def _write(self, op: int, key: bytes, value: bytes) -> bytes:
        self._keep_session()
        self._seq += 1
        numbers = self._session + struct.pack(">IQI", 0, self._seq, op)  # slot 0
        try:
            status, entry = self._call(WRITE, numbers + opaque(key) + opaque(value))
        except (TimeoutError, Failed) as error:
            self._session = b""  # we cannot tell which number the slot now expects
            if isinstance(error, Failed):
                raise
            raise OutcomeUnknown(str(error)) from error
        if status >= FIRST_REFUSAL:  # of this copy: an earlier one may have run
            self._session = b""
            raise OutcomeUnknown(f"the server gave status {status}")
        if status != OK:
            raise Failed(f"the server gave status {status}")
        return entry

    def _keep_session(self) -> None:
        """Have a session with most of its lease left."""
        now = time.monotonic()
        if self._session and now < self._renew_at:
            return
        if not self._session or self._call(RENEW, self._session)[0] != OK:
            status, session = self._call(OPEN, struct.pack(">I", 1))
            if status != OK:
                raise Failed(f"the server gave status {status}")
            self._session, _slots, lease_ms = struct.unpack_from(">16sII", session)
            self._seq = 0
            self._lease = lease_ms / 1000
        self._renew_at = now + self._lease / 3

    def _call(self, procedure: int, args: bytes) -> tuple[int, bytes]:
        """Send a call until it is settled. Return its status and the rest of its results."""
        deadline = time.monotonic() + self._timeout
        trouble = ""
        while time.monotonic() < deadline:
            try:
                results = self._exchange(procedure, args)
                (status,) = struct.unpack_from(">I", results)
                if status != UNAVAILABLE and status < UNKNOWN:
                    return status, results[4:]
                trouble = f"the server gave status {status}"
            except OSError as error:
                trouble = str(error)
                self._disconnect()
            except Failed:
                if not trouble:  # otherwise an earlier copy may have run
                    raise
            time.sleep(0.1)
        raise TimeoutError(f"no result in {self._timeout} s: {trouble}")

    def _exchange(self, procedure: int, args: bytes) -> bytes:
        """Send one copy of a call, as RFC 5531 has it, and return the results."""
        if self._socket is None:
            self._socket = socket.create_connection(self._address, timeout=2)
        self._xid = (self._xid + 1) % 2**32
        header = struct.pack(">6I", self._xid, 0, 2, PROGRAM, VERSION, procedure)
        call = header + bytes(16) + args  # an empty credential and an empty verifier
        self._socket.sendall(struct.pack(">I", LAST_FRAGMENT | len(call)) + call)

        # hapax sends each reply as one fragment.
        (mark,) = struct.unpack(">I", receive(self._socket, 4))
        if not 12 <= mark - LAST_FRAGMENT <= MAX_REPLY:
            raise ConnectionError("the reply is not hapax's")
        reply = receive(self._socket, mark - LAST_FRAGMENT)
        if reply[:8] != struct.pack(">II", self._xid, 1):
            raise ConnectionError("the reply is to another call")
        if reply[8:24] == struct.pack(">4I", 0, 0, 0, SYSTEM_ERR):  # so the call may have run
            raise ConnectionError("the server gave SYSTEM_ERR")
        if reply[8:24] != bytes(16):  # accepted, an empty verifier, SUCCESS
            raise Failed(f"the RPC layer rejected the call: {reply[8:].hex()}")
        return reply[24:]

    def _disconnect(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


def receive(connection: socket.socket, length: int) -> bytes:
    """Read exactly length bytes."""
    data = bytearray()
    while len(data) < length:
        piece = connection.recv(length - len(data))
        if not piece:
            raise ConnectionError("the server closed the connection")
        data += piece
    return bytes(data)


def run(client: Client, words: list[bytes]) -> int:
    """Run one command, and return its exit status."""
    match words:
        case [b"get", key]:
            value = client.get(key)
            if value is None:
                return 1
            sys.stdout.buffer.write(value + b"\n")
        case [b"put", key, value]:
            client.put(key, value)
        case [b"append", key, value]:
            client.append(key, value)
        case _:
            raise ValueError(__doc__)
    return 0


def main() -> int:
    """Exit as hapax does: 0 done, 1 no such key, 2 failed, 3 unknown."""
    try:
        if len(sys.argv) < 2:
            raise ValueError(__doc__)
        host, _, port = sys.argv[1].rpartition(":")
        with contextlib.closing(Client(host.strip("[]"), int(port))) as client:
            return run(client, [os.fsencode(word) for word in sys.argv[2:]])
    except OutcomeUnknown as error:
        print(f"the write may have run: {error}", file=sys.stderr)
        return 3
    except (Failed, TimeoutError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
