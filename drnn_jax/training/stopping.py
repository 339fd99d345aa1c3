"""Stop every process of a job at the same step, after a signal or a failed save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A stop code is 0, a signal's number or SAVE_FAILED. Each step returns the highest code that any process gave it.
SIGNALS = (signal.SIGINT, signal.SIGTERM)
SAVE_FAILED = 255
STOP_CODES = (0, *SIGNALS, SAVE_FAILED)


@contextmanager
def catch_signals() -> Iterator[list[int]]:
    """Yield a list whose last item is the latest signal received, or 0. A second Ctrl-C interrupts at once."""
    received = [0]

    def record(number: int, frame: object) -> None:
        if number == received[-1] == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    # Python lets only the main thread set handlers.
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, record) for number in SIGNALS if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def exception_for(number: int) -> BaseException:
    """Return the exception that ends the process with the usual exit status for this signal."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
