"""Compile the grammars of a model's searches once, and not for each request."""

from functools import cached_property

from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import Automaton
from drnn_jax.schema.tables import GrammarTables, compile_tables


class Grammars:
    """The tables of a model's grammar, and of the latest one that a caller gave."""

    def __init__(self, saved: Automaton | None, labels: Vocabulary) -> None:
        self._saved = saved
        self._labels = labels
        self._latest: tuple[object, GrammarTables] | None = None

    def tables(self, given: Automaton | None) -> GrammarTables | None:
        """Return the grammar of the trees that both the model's grammar and this one allow."""
        if given is None:
            return self._saved_tables
        if not isinstance(given, Automaton):
            raise InputError("`grammar` must be an Automaton. The parser compiles it for its own labels.")
        # The rules are copied, because the caller may change the lists that they are in.
        contents = given.start, [dict(rules) for rules in given.rules], list(given.may_end)
        latest = self._latest
        if latest is None or latest[0] != contents:
            latest = contents, compile_tables(self._saved & given if self._saved else given, self._labels)
            self._latest = latest
        return latest[1]

    @cached_property
    def _saved_tables(self) -> GrammarTables | None:
        return compile_tables(self._saved, self._labels) if self._saved else None
