"""The grammar of a model that is trained on Python programs."""

from collections.abc import Sequence

from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError, excerpt
from drnn_jax.formats.python_trees import module_of
from drnn_jax.predict.codec import Pair
from drnn_jax.predict.counts import Counts, words_of
from drnn_jax.schema.automaton import Automaton
from drnn_jax.schema.programs import program_automaton


def program_grammar(pairs: Sequence[Pair], config: TreeConfig, initial_labels: Sequence[str]) -> Automaton:
    """Return the grammar for this data and the labels of an initial model. Refuse a tree that is no program."""
    if config.unordered:
        raise InputError("the order of a program's nodes has a meaning. Leave `unordered` out.")
    for number, (sentence, tree) in enumerate(pairs, 1):
        try:
            module_of(tree)
        except InputError as error:
            place = f"training pair {number} ({excerpt(text_of(words_of(sentence)))!r})"
            raise InputError(f"{place}: {error.message}") from None
    # A leaf that is always copied is not counted, and so stays out of both the grammar and the vocabulary.
    vocabulary = [*Counts.of(pairs, config).labels, *initial_labels]
    return program_automaton((tree for _, tree in pairs), vocabulary, has_kinds=config.tokenizer == "code")
