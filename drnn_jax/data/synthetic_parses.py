"""A toy language whose clauses end in their verbs, with the order that English would give its words."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

from drnn_jax.data.parse import Parse
from drnn_jax.data.tree import NO_PARENT

_WORDS = {
    "DET": ("the", "a", "every", "this"),
    "ADJ": ("old", "small", "green", "quiet", "clever"),
    "NOUN": ("cat", "woman", "garden", "letter", "farmer", "river", "book", "child"),
    "VERB": ("bought", "seen", "found", "painted", "followed"),
    "AUX": ("has", "had"),
    "ADP": ("near", "behind", "with"),
    "SCONJ": ("because", "although", "when"),
}


@dataclass(eq=False)
class _Word:
    form: str
    tag: str
    relation: str
    head: "_Word | None" = field(repr=False)


class _Phrase(NamedTuple):
    """The same words in two orders."""

    source: list[_Word]
    target: list[_Word]


def synthetic_parses(count: int, seed: int = 0) -> list[tuple[Parse, list[int]]]:
    """Generate parses of a toy verb-final language, with their English orders. Some trees are not projective.

    Args:
        count: The number of sentences.
        seed: Decides the sentences.

    Returns:
        Pairs of a parse and its target order, as `train_reorderer` takes them.

    Example:
        >>> parse, order = synthetic_parses(1, seed=3)[0]
        >>> " ".join(parse.forms), " ".join(parse.reordered(order).forms)
        ('this clever woman has this garden followed', 'this garden has followed this clever woman')
    """
    rng = random.Random(seed)
    pairs = []
    for _ in range(count):
        source, target = _clause(rng, None)
        heads = [source.index(word.head) if word.head else NO_PARENT for word in source]
        forms, tags, relations = zip(*((word.form, word.tag, word.relation) for word in source), strict=True)
        parse = Parse(forms, tags, relations, heads)
        pairs.append((parse, [source.index(word) for word in target]))
    return pairs


def _word(rng: random.Random, tag: str, relation: str, head: _Word | None) -> _Word:
    return _Word(rng.choice(_WORDS[tag]), tag, relation, head)


def _noun_phrase(rng: random.Random, relation: str, head: _Word) -> list[_Word]:
    noun = _word(rng, "NOUN", relation, head)
    adjectives = [_word(rng, "ADJ", "amod", noun)] * (rng.random() < 0.3)
    return [_word(rng, "DET", "det", noun), *adjectives, noun]


def _clause(rng: random.Random, head: _Word | None) -> _Phrase:
    auxiliary = _word(rng, "AUX", "advcl" if head else "root", head)
    verb = _word(rng, "VERB", "verb", auxiliary)
    subject = _noun_phrase(rng, "nsubj", auxiliary)
    thing = _noun_phrase(rng, "obj", verb)
    place = [_word(rng, "ADP", "obl", verb)] * (rng.random() < 0.4)
    place += _noun_phrase(rng, "pobj", place[0]) if place else []
    target = [*subject, auxiliary, verb, *thing, *place]
    if head:
        mark = _word(rng, "SCONJ", "mark", auxiliary)
        return _Phrase([mark, *subject, *place, *thing, verb, auxiliary], [mark, *target])
    # A fronted object crosses an arc.
    start = [*thing, auxiliary, *subject] if rng.random() < 0.3 else [*subject, auxiliary, *thing]
    tail = _clause(rng, auxiliary) if rng.random() < 0.3 else _Phrase([], [])
    return _Phrase([*start, *place, verb, *tail.source], [*target, *tail.target])
