"""Check that all the processes of a job are there, before JAX joins them.

JAX cannot report that a job is incomplete. It aborts the interpreter if a process does not arrive, and crashes if the
coordinator's port is taken. So the processes first meet on that port: each sends process 0 a line with its number,
and process 0 answers them all once it has heard from everyone.
"""

import os
import socket
import time
from contextlib import ExitStack, suppress

from drnn_jax.errors import InputError

WAIT_SECONDS = 300  # as long as JAX itself waits

_READY = "ready"
_GREETING_SECONDS = 5
_RETRY_SECONDS = 0.2
_REMEDY = "Start every process with the same `coordinator` and `processes`, and with its own `process`."


def meet(coordinator: str, processes: int, process: int) -> None:
    """Wait until every process of the job has called this, or raise InputError with the reason why that failed."""
    deadline = time.monotonic() + WAIT_SECONDS
    greetings = [f"process {number} of {processes}" for number in range(processes)]
    if process == 0:
        _gather(coordinator, greetings[1:], deadline)
        return
    with _connect(coordinator, deadline) as connection:
        connection.sendall(f"{greetings[process]}\n".encode())
        if _read_line(connection, WAIT_SECONDS + _GREETING_SECONDS) != _READY:
            cause = f"{coordinator} did not start the job. If that is process 0, its message gives the cause"
            raise InputError(f"{cause}. {_REMEDY}")


def bind_address(coordinator: str) -> str | None:
    """Return the address on which process 0 listens, or None for all the addresses of its host."""
    host, port = _split(coordinator)
    if host in ("localhost", "127.0.0.1"):
        return f"127.0.0.1:{port}"
    return os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")


def _gather(coordinator: str, awaited: list[str], deadline: float) -> None:
    """As process 0, wait for the greeting of each of the others, and then let them go on."""
    arrived = []
    with ExitStack() as connections:
        with _listen(coordinator) as server:
            while awaited:
                server.settimeout(_seconds_until(deadline))
                try:
                    connection = connections.enter_context(server.accept()[0])
                except TimeoutError:
                    raise InputError(f"{awaited[0]} did not come within {WAIT_SECONDS} seconds. {_REMEDY}") from None
                greeting = _read_line(connection, _GREETING_SECONDS)
                if greeting in awaited:
                    awaited.remove(greeting)
                    arrived.append(connection)
                elif greeting.startswith("process "):  # Any other caller may be a scheduler's health check.
                    raise InputError(f"{greeting!r} came, but this job awaits {awaited[0]!r}. {_REMEDY}")
        for connection in arrived:  # The port is now free for JAX.
            connection.sendall(f"{_READY}\n".encode())


def _listen(coordinator: str) -> socket.socket:
    _, port = _split(coordinator)
    host, port = _split(bind_address(coordinator) or f":{port}")
    both_families = host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both_families or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both_families)
    except OSError as error:
        cause = f"process 0 cannot listen on port {port} ({error.strerror})"
        raise InputError(f"{cause}. Give `coordinator` a free port, and only one process the number 0.") from None


def _connect(coordinator: str, deadline: float) -> socket.socket:
    """Connect to process 0. Its host may start later than this one, and so may even have no address yet."""
    while True:
        try:
            return socket.create_connection(_split(coordinator), _seconds_until(deadline))
        except (OSError, UnicodeError) as error:  # The second is for a name that no host can have.
            if time.monotonic() >= deadline or isinstance(error, UnicodeError):
                raise InputError(f"process 0 cannot be reached at {coordinator} ({error}). {_REMEDY}") from None
        time.sleep(_RETRY_SECONDS)


def _read_line(connection: socket.socket, seconds: float) -> str:
    """Return a short line from the other end, or an empty string if it sends none in time."""
    connection.settimeout(seconds)
    with suppress(OSError), connection.makefile(encoding="latin-1") as stream:
        return stream.readline(100).strip()
    return ""


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), _RETRY_SECONDS)
