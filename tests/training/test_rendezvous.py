"""The processes of a job meet, or learn why they cannot. Here they are threads, on a loopback port."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from drnn_jax import InputError
from drnn_jax.training import rendezvous


@pytest.fixture
def port():
    """A socket that holds a port, on which nothing listens."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder


def meet(port, *members):
    """Return the message of each member, which is given as its `processes` and its `process`."""
    address = f"127.0.0.1:{port.getsockname()[1]}"
    with ThreadPoolExecutor(len(members)) as pool:
        futures = [pool.submit(rendezvous.meet, address, *member) for member in members]
    assert all(isinstance(future.exception(), InputError | None) for future in futures)
    return [str(future.exception() or "") for future in futures]


def test_all_go_on_once_all_are_there(port):
    assert meet(port, (3, 2), (3, 1), (3, 0)) == ["", "", ""]


@pytest.mark.parametrize(
    ("process", "message"), [(0, "process 1 of 2 did not come"), (1, "process 0 cannot be reached")]
)
def test_a_process_that_never_comes_is_named(port, monkeypatch, process, message):
    monkeypatch.setattr(rendezvous, "WAIT_SECONDS", 0)
    assert message in meet(port, (2, process))[0]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([(2, 0), (3, 1)], "'process 1 of 3' came, but this job awaits 'process 1 of 2'"),
        ([(3, 0), (3, 1), (3, 1)], "'process 1 of 3' came, but this job awaits 'process 2 of 3'"),
    ],
)
def test_processes_that_disagree_all_stop(port, members, message):
    first, *others = meet(port, *members)
    assert message in first
    assert all("did not start the job" in other for other in others)


def test_a_port_that_is_taken_is_named(port):
    port.listen()
    assert "cannot listen on port" in meet(port, (2, 0))[0]
