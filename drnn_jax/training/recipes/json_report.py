"""Before training, say what in a JSON model's data will keep it from learning."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence

from drnn_jax.data.raw import tokenize
from drnn_jax.formats.json_values import JsonRecord, function_of, shorten
from drnn_jax.schema.encoding import Encoded, count_unwritable, encode
from drnn_jax.schema.functions import function_names
from drnn_jax.schema.language import fold
from drnn_jax.schema.layout import Layout
from drnn_jax.schema.numbers import find_numbers
from drnn_jax.schema.privacy import FEWEST_REQUESTS
from drnn_jax.training.recipes.languages import CHECKED_LANGUAGES, Speller

log = logging.getLogger(__name__)

_ENOUGH_EXAMPLES = 10  # for one function
_MOST_LISTED = 5
_MOST_NUMBERS_TRIED = 200  # when looking for the language


def report(
    layout: Layout, records: Sequence[JsonRecord], encoded: Sequence[Encoded], dev: Sequence[JsonRecord]
) -> None:
    """Log the report. `encoded` has an entry for each of the records that has a target."""
    calls = [record for record in records if record.tree]
    _warn("Requests that have two different targets", list(_conflicts(records)), "Correct one of each pair.")
    _report_rare_functions(layout, calls)
    uncopied = [
        (record, json.loads(literal.text))
        for record, example in zip(calls, encoded, strict=True)
        for literal in example.literals
    ]
    nearly = [line for record, value in uncopied if isinstance(value, str) for line in _nearly_copied(record, value)]
    remedy = "A value is copied only as whole words, exactly as the request has them."
    _warn("Values that are in their request, but cannot be copied", nearly, remedy)
    if not layout.language:
        _suggest_language([(record, value) for record, value in uncopied if not isinstance(value, str)])
    _report_unwritable(layout, encoded, [record for record in dev if record.tree])


def _warn(heading: str, lines: Sequence[str], remedy: str) -> None:
    if lines:
        more = ["..."] if len(lines) > _MOST_LISTED else []
        log.warning("%s: %d. %s\n  %s", heading, len(lines), remedy, "\n  ".join([*lines[:_MOST_LISTED], *more]))


def _place(record: JsonRecord) -> str:
    return f"{record.file}:{record.line}"


def _conflicts(records: Sequence[JsonRecord]) -> Iterator[str]:
    first: dict[str, JsonRecord] = {}
    for record in records:
        earlier = first.setdefault(record.text.strip(), record)
        if earlier.tree != record.tree:
            yield f"{_place(earlier)} and {_place(record)}: {shorten(record.text)}"


def _report_rare_functions(layout: Layout, calls: Sequence[JsonRecord]) -> None:
    counts = Counter(function_of(record.target) for record in calls)
    names = function_names(layout)
    rare = sorted((name for name in names if counts[name] < _ENOUGH_EXAMPLES), key=lambda name: counts[name])
    if rare and len(names) > 1 and None not in counts:
        listed = ", ".join(f"{shorten(name)} ({counts[name]})" for name in rare[: 4 * _MOST_LISTED])
        more = ", ..." if len(rare) > 4 * _MOST_LISTED else ""
        heading = f"Functions with under {_ENOUGH_EXAMPLES} examples, which will often be missed"
        log.warning("%s: %s%s. Add some for each.", heading, listed, more)


def _nearly_copied(record: JsonRecord, value: str) -> Iterator[str]:
    if len(value.strip()) > 1 and fold(value.strip()) in fold(record.text):
        cause = "is inside a word of" if value == value.strip() and value in record.text else "is spelled otherwise in"
        yield f"{_place(record)}: {shorten(value)} {cause} {shorten(record.text)}"


def _suggest_language(uncopied: Sequence[tuple[JsonRecord, float]]) -> None:
    """Name the language in which most of the numbers that could not be copied are written, if there is one."""
    # A word for 1 is too often an article to prove anything.
    tried = [(record, value) for record, value in uncopied if value != 1 and abs(value) < 1e12][:_MOST_NUMBERS_TRIED]
    if not tried:
        return

    def spelled_in(code: str) -> list[JsonRecord]:
        speller = Speller(code)
        return [
            record for record, value in tried if any(f" {form} " in _words(record) for form in speller.forms(value))
        ]

    spelled = {code: spelled_in(code) for code in CHECKED_LANGUAGES}
    code = max(spelled, key=lambda code: len(spelled[code]))
    marked = [
        record
        for record, value in tried
        if any(number.value == value for number in find_numbers(record.text, decimal_comma=True))
        and all(number.value != value for number in find_numbers(record.text))
    ]
    if spelled[code]:
        message = "Some numbers are written in words, as at %s. Add `language=%r`, so that all such numbers are read."
        log.warning(message, _place(spelled[code][0]), code)
    elif marked:
        message = "Some numbers have separators unlike those of English, as at %s. Add `language=CODE`."
        log.warning(message, _place(marked[0]))


def _words(record: JsonRecord) -> str:
    return f" {' '.join(fold(token) for token in tokenize(record.text) if token != '-')} "


def _report_unwritable(layout: Layout, encoded: Sequence[Encoded], dev: Sequence[JsonRecord]) -> None:
    """Say what the model will not be able to write."""
    literals = sum(len(example.literals) for example in encoded)
    private = sum(count_unwritable(layout, example) for example in encoded)
    scalars = sum(example.scalars for example in encoded)
    if literals > private:
        message = "%d of %d training values are not in their text, so they are learned as labels."
        log.info(message, literals - private, scalars)
    if private:
        cause = f"their text lacks them, their key's values are copied, and under {FEWEST_REQUESTS} requests have them"
        log.info("%d of %d training values will never be written, because %s.", private, scalars, cause)
    fitting = [
        encode(layout, record.target, tokenize(record.text))
        for record in dev
        if layout.schema.root.accepts(record.target)
    ]
    if len(fitting) < len(dev):
        cause = "Dev examples that have a key, a type or a choice that training lacks"
        log.info("%s: %d of %d. They count as wrong.", cause, len(dev) - len(fitting), len(dev))
    if fitting:
        lost = sum(count_unwritable(layout, example) for example in fitting)
        total = sum(example.scalars for example in fitting)
        cause = "the model cannot produce, because they are neither in the text nor in the training data"
        log.info("Dev values that %s: %d of %d (%.1f%%).", cause, lost, total, 100 * lost / max(total, 1))
