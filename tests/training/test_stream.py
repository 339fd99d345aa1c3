"""`fit` on iterables, and the metrics, scores and callback of any run."""

import itertools
import json
import logging
import os
import signal

import jax
import numpy as np
import optax
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from drnn_jax import InputError, Job, Stream, fit
from tests.training.toy import train

NUMBERS = np.arange(1, 13, dtype=np.float32)


@pytest.fixture(autouse=True)
def logs(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("drnn_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "drnn_jax")


def distance(value, numbers, key):
    return ((value - numbers) ** 2).sum() / 2, numbers.size


def follow(batches, loss=distance, **options):
    """Move a tenth of the way to each step's mean, so that the result depends on every batch and on their order."""
    return float(fit(np.float32(0), loss, batches, optax.sgd(0.1), **options))


def by_hand(steps):
    value = 0
    for numbers in steps:
        value += 0.1 * (np.mean(numbers) - value)
    return pytest.approx(value, rel=1e-5)


def stop(*_):
    os.kill(os.getpid(), signal.SIGTERM)


def one_buffer():
    buffer = np.zeros((), np.float32)
    for number in NUMBERS:
        buffer[...] = number
        yield buffer


def data_set():
    return pytest.importorskip("grain").MapDataset.source(list(NUMBERS))


@pytest.mark.parametrize("make", [lambda: list(NUMBERS), one_buffer, data_set])
def test_any_iterable_is_one_epoch(make):
    assert follow(make()) == by_hand(NUMBERS)


def test_an_epoch_is_a_pass_or_a_number_of_steps_and_the_run_ends_with_an_iterator(caplog):
    def epoch_ends(stream, expected):
        lines = []
        assert follow(stream, callback=lines.append) == by_hand(expected)
        assert [line["epoch"] for line in lines] == list(range(1, len(lines) + 1))
        return [line["step"] for line in lines]

    twice = [*NUMBERS, *NUMBERS]
    assert epoch_ends(Stream(NUMBERS, epochs=2), twice) == [12, 24]
    assert epoch_ends(Stream(NUMBERS, epochs=3, steps_per_epoch=5), twice[:15]) == [5, 10, 15]
    assert epoch_ends(Stream(itertools.cycle(NUMBERS), epochs=2, steps_per_epoch=7), twice[:14]) == [7, 14]
    assert "The batches end" not in caplog.text
    assert epoch_ends(Stream(iter(NUMBERS), epochs=9, steps_per_epoch=5), NUMBERS) == [5, 10, 12]
    assert "The batches end at step 12 of 45" in caplog.text


def test_no_batch_is_lost_or_counted_twice_when_a_step_takes_several():
    batches = np.split(NUMBERS, [2, 4, 6, 7, 8, 9, 10, 11])  # three of two numbers, and then six of one
    steps = [NUMBERS[:4], NUMBERS[4:6], NUMBERS[6:8], NUMBERS[8:10], NUMBERS[10:]]
    assert follow(batches, job=Job(accumulate=2)) == by_hand(steps)


def test_each_batch_has_a_key_of_its_own():
    def loss(values, index, key):
        return -values[index] * jax.random.uniform(key), 1

    draws = fit(np.zeros(6, np.float32), loss, range(6), optax.sgd(1.0), job=Job(accumulate=3))
    assert len(set(draws)) == 6


def shuffled_data_set():
    options = pytest.importorskip("grain").ReadOptions(num_threads=1, prefetch_buffer_size=4)
    return data_set().shuffle(seed=1).repeat().to_iter_dataset(options)


def data_loader():
    grain = pytest.importorskip("grain")
    sampler = grain.samplers.IndexSampler(len(NUMBERS), shuffle=True, seed=1)
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return grain.DataLoader(data_source=list(NUMBERS), sampler=sampler, read_options=options)


@pytest.mark.parametrize("make", [shuffled_data_set, data_loader])
def test_grain_resumes_exactly_and_extends_exactly(make, tmp_path, caplog):
    expected = list(itertools.islice(make(), 40))
    with pytest.raises(SystemExit):
        follow(Stream(make(), epochs=3, steps_per_epoch=10), folder=tmp_path, evaluate=stop)
    assert follow(Stream(make(), epochs=3, steps_per_epoch=10), folder=tmp_path) == by_hand(expected[:30])
    assert "resuming at step 14" in caplog.text
    assert follow(Stream(make(), epochs=4, steps_per_epoch=10), folder=tmp_path) == by_hand(expected)
    assert "cannot save their position" not in caplog.text


class Counter:
    def __init__(self):
        self.number = 0
        self.given = []

    def __iter__(self):
        return self

    def __next__(self):
        self.number += 1
        self.given.append(self.number)
        return np.float32(self.number)

    def get_state(self):
        return self.number

    def set_state(self, state):
        self.number = state


def test_an_iterator_with_a_state_is_not_read_again_and_any_other_is_skipped_with_a_warning(tmp_path, caplog):
    follow(Stream(Counter(), steps_per_epoch=5), folder=tmp_path / "state")
    counter = Counter()
    assert follow(Stream(counter, epochs=2, steps_per_epoch=5), folder=tmp_path / "state") == by_hand(range(1, 11))
    assert counter.given[0] == 6
    assert "cannot save their position" not in caplog.text

    follow(Stream(one_buffer(), steps_per_epoch=5), folder=tmp_path / "none")
    assert "cannot save their position" in caplog.text
    longer = Stream(one_buffer(), epochs=2, steps_per_epoch=5)
    with pytest.raises(InputError, match="`devices x accumulate` was 1 and is now 2"):
        follow(longer, folder=tmp_path / "none", job=Job(accumulate=2))
    assert follow(longer, folder=tmp_path / "none") == by_hand(NUMBERS[:10])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: follow([]), "gave no batch"),
        (lambda: follow(7), "of type int"),
        (lambda: follow(["some text"]), "holds values of type"),
        (lambda: Stream(iter(NUMBERS), epochs=2), "read only once"),
        (lambda: Stream(NUMBERS, steps_per_epoch=0), "at least 1"),
        (lambda: follow(NUMBERS, lambda value, *_: (value, {"a": value})), "two numbers"),
        (lambda: follow(NUMBERS, lambda value, *_: (value, 1, value)), "dictionary of metrics"),
        (lambda: follow(NUMBERS, lambda value, *_: (value, 1, {"a": value[None]})), "metric 'a' must be one number"),
        (lambda: follow(NUMBERS, evaluate=lambda _: {"tree": "(f a)"}), "`evaluate` must return a number"),
        (lambda: follow(NUMBERS, evaluate=lambda _: {"exact": 1}, patience=1), "`patience` needs a score"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_metrics_reach_the_log_the_file_tensorboard_and_the_callback(tmp_path, caplog):
    def loss(value, number, key):
        return *distance(value, number, key), {"even": number % 2 == 0, "large": (number * (number > 9), number > 9)}

    lines = []
    job = Job(tensorboard=True, accumulate=5)  # The last step has two batches, and three copies that must not count.
    follow(NUMBERS, loss, folder=tmp_path, evaluate=lambda _: {"exact": 7}, callback=lines.append, job=job)
    assert lines == [json.loads((tmp_path / "metrics.jsonl").read_text())]
    assert {"train_even": 0.5, "train_large": 11, "dev_exact": 7}.items() <= lines[0].items()
    assert "even 0.5  large 11" in caplog.text
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert events.Tensors("train_large")[0].tensor_proto.float_val == [11]


def test_without_a_score_the_last_parameters_win_and_a_bare_number_is_a_score():
    for unscored in (lambda _: {"exact": 1}, lambda _: None):
        np.testing.assert_array_equal(train(evaluate=unscored), train(evaluate=None))
    scores = iter([2, 1, 1])
    np.testing.assert_array_equal(train(evaluate=lambda _: next(scores)), train(1))


def test_an_exception_from_the_callback_ends_the_run_and_frees_its_folder(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(folder=tmp_path, callback=lambda line: 1 / (line["epoch"] - 2))
    np.testing.assert_array_equal(train(folder=tmp_path), train())


def test_a_count_below_one_divides_the_loss_like_any_other():
    def weighted(value, numbers, key):
        total, count = distance(value, numbers, key)
        return total / 100, count / 100

    assert follow(NUMBERS.reshape(4, 3), weighted) == pytest.approx(follow(NUMBERS.reshape(4, 3)))


def test_a_batch_may_be_in_bfloat16():
    assert follow(NUMBERS.reshape(4, 3).astype(jax.numpy.bfloat16)) == pytest.approx(follow(NUMBERS.reshape(4, 3)))


def test_a_loss_that_is_not_summed_and_a_list_of_callbacks_are_refused():
    with pytest.raises(InputError, match=r"a loss of shape \(12,\)"):
        follow([NUMBERS], lambda value, numbers, key: (value - numbers, 1))
    with pytest.raises(InputError, match="`callback` is of type list"):
        follow([NUMBERS], callback=[print])
