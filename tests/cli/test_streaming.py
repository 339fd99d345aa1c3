import subprocess
import sys
from queue import Queue
from threading import Timer

import pytest

from drnn_jax import InputError, Parse
from drnn_jax.cli.streaming import SEARCH_WINDOW, arrived
from drnn_jax.formats.conllu import format_parse
from tests.promises.archives import saved_models

MODELS = saved_models(1)
PARSE = format_parse(Parse(["Ada", "bread", "eats"], ["NOUN", "NOUN", "VERB"], ["nsubj", "obj", "root"], [2, 2, -1]))


def test_records_that_have_arrived_come_before_the_next_is_sent_and_before_an_error():
    sent = Queue()

    def records():
        yield from iter(sent.get, None)
        yield "last"
        raise InputError("bad record")

    lists = arrived(records(), "a pipe")
    sent.put("first")
    assert next(lists) == ["first"]
    sent.put(None)
    assert next(lists) == ["last"]
    with pytest.raises(InputError, match="bad record"):
        next(lists)


def test_a_long_stream_loses_nothing_and_a_file_is_read_in_full_windows():
    assert [record for own in arrived(iter(range(10_000)), "a pipe") for record in own] == list(range(10_000))
    assert list(map(len, arrived(iter(range(5000)), __file__))) == [SEARCH_WINDOW, 5000 - SEARCH_WINDOW]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "request_text", "answer"),
    [
        (f"tree predict {MODELS}/trees", "call Ada\n", "(call Ada)\n"),
        (f"reorder apply {MODELS}/context", PARSE, "Ada eats bread\n"),
    ],
    ids=["predict", "apply"],
)
def test_a_pipe_is_answered_record_by_record_while_it_stays_open(command, request_text, answer):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "drnn_jax", *command.split()], text=True, **pipes) as process:
        (watchdog := Timer(200, process.kill)).start()
        try:
            for _ in range(2):
                print(request_text, end="", file=process.stdin, flush=True)
                assert process.stdout.readline() == answer
            process.stdout.close()
            print(request_text, end="", file=process.stdin, flush=True)
            assert process.wait() == 0  # A reader that has gone is no error, although the input is still open.
        finally:
            watchdog.cancel()
