"""A sentence with its dependency parse, and a treebank's other annotations."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from drnn_jax.data.drawing import draw_svg
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError

VIRTUAL_ROOT = "<roots>"
"""The node above the roots of a sentence that has several. It comes first in the word order."""

_WORD_COLUMNS = ("forms", "tags", "relations", "heads", "lemmas", "upos", "xpos", "features", "enhanced", "misc")
_TEXT_COMMENT = re.compile(r"#\s*text\s*=")
_SPACING = re.compile(r"SpaceAfter=No$|Spaces(After|Before)=")
_NODE_ID = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")


@dataclass(frozen=True, slots=True)
class Parse:
    """A parsed sentence. It may have several roots, and its arcs may cross.

    Models read the first four fields, and equality compares only those. The others keep the rest of a CoNLL-U file,
    so that it can be written back, and are empty by default. Every sequence is stored as a tuple.

    Args:
        forms: The words.
        tags: Each word's part of speech. From a file, it is XPOS if that is given, and otherwise UPOS.
        relations: Each word's relation to its head.
        heads: The position of each word's head, counted from 0, or `NO_PARENT` for a root.
        lemmas: The LEMMA column.
        upos: The UPOS column.
        xpos: The XPOS column.
        features: The FEATS column.
        enhanced: The DEPS column, or PHEAD in CoNLL-X.
        misc: The MISC column.
        comments: Whole comment lines, with their `#`.
        multiwords: The ten columns of each multiword token. These tokens are not words.
        empty_nodes: The ten columns of each empty node. These nodes are not words either.
        line: The line on which the sentence starts in its file.

    >>> Parse(["dogs", "bark"], ["NNS", "VBP"], ["nsubj", "root"], [1, NO_PARENT]).reordered([1, 0]).heads
    (-1, 0)
    """

    forms: Sequence[str]
    tags: Sequence[str]
    relations: Sequence[str]
    heads: Sequence[int]
    _: KW_ONLY
    lemmas: Sequence[str] = field(default=(), compare=False, repr=False)
    upos: Sequence[str] = field(default=(), compare=False, repr=False)
    xpos: Sequence[str] = field(default=(), compare=False, repr=False)
    features: Sequence[str] = field(default=(), compare=False, repr=False)
    enhanced: Sequence[str] = field(default=(), compare=False, repr=False)
    misc: Sequence[str] = field(default=(), compare=False, repr=False)
    comments: Sequence[str] = field(default=(), compare=False, repr=False)
    multiwords: Sequence[tuple[str, ...]] = field(default=(), compare=False, repr=False)
    empty_nodes: Sequence[tuple[str, ...]] = field(default=(), compare=False, repr=False)
    line: int | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in (*_WORD_COLUMNS, "comments", "multiwords", "empty_nodes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for index, name in enumerate(_WORD_COLUMNS):
            size = len(getattr(self, name))
            if size != len(self) and (size or index < 4):
                raise InputError(f"the parse has {len(self)} forms but {size} {name}. Give one for each word.")
        bad_head = find_bad_head(self.forms, self.heads)
        if bad_head:
            raise InputError(bad_head[1])

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "Parse":
        """Wrap a sentence that has not been parsed, for a model that reads words alone.

        Args:
            words: The sentence's words.

        Returns:
            A parse in which every word is a root, and every tag and relation is `_`.

        >>> Parse.of_words(["dogs", "bark"]).heads
        (-1, -1)
        """
        if isinstance(words, str):
            raise TypeError("give a list of words, such as `text.split()`, not a string")
        unknown = ("_",) * len(words)
        return cls(words, unknown, unknown, (NO_PARENT,) * len(words))

    @property
    def is_parsed(self) -> bool:
        """Whether there is any tag, relation or arc, which `of_words` does not give."""
        return any(head != NO_PARENT for head in self.heads) or not {*self.tags, *self.relations} <= {"_"}

    def __len__(self) -> int:
        return len(self.forms)

    def _repr_svg_(self) -> str:
        """Return the picture that a notebook shows: each word with its relation, under its head, in sentence order."""
        labels = [f"{form} ({relation})" for form, relation in zip(self.forms, self.relations, strict=True)]
        return draw_svg([tree_of_heads(labels, self.heads)])

    def reordered(self, order: Sequence[int]) -> "Parse":
        """Move the words into a new order.

        Heads and enhanced dependencies are renumbered, and an empty node moves with the word before it. A multiword
        token is kept only if its words stay together and in order. The old spacing no longer applies, so spacing
        annotations are removed, and a `# text` comment becomes the new tokens with spaces between them.

        Args:
            order: The current positions, counted from 0, in their new order.

        Returns:
            A new parse with the same dependencies.

        >>> Parse(["dogs", "bark"], ["NNS", "VBP"], ["nsubj", "root"], [1, NO_PARENT]).reordered([1, 0]).forms
        ('bark', 'dogs')
        """
        order = [int(position) for position in order]
        check_order(order, len(self), "the order")
        new_id = {old + 1: new + 1 for new, old in enumerate(order)}
        columns = {name: [getattr(self, name)[word] for word in order] for name in _WORD_COLUMNS if getattr(self, name)}
        columns["heads"] = [new_id.get(self.heads[word] + 1, 0) - 1 for word in order]
        columns["enhanced"] = [_renumber_arcs(arcs, new_id) for arcs in columns.get("enhanced", ())]
        columns["misc"] = [_without_spacing(misc) for misc in columns.get("misc", ())]

        # In the text, a multiword token that is kept takes the place of its words.
        tokens = dict(enumerate(columns.get("forms", ()), 1))
        multiwords = []
        for span, form, *middle, misc in self.multiwords:
            first, last = map(int, span.split("-"))
            ids = [new_id[word] for word in range(first, last + 1)]
            if ids == list(range(ids[0], ids[0] + len(ids))):
                multiwords.append((f"{ids[0]}-{ids[-1]}", form, *middle, _without_spacing(misc)))
                tokens |= dict.fromkeys(ids, "") | {ids[0]: form}
        text = f"# text = {' '.join(filter(None, tokens.values()))}".rstrip()
        return replace(
            self,
            **columns,  # type: ignore[arg-type]
            comments=[text if _TEXT_COMMENT.match(comment) else comment for comment in self.comments],
            multiwords=multiwords,
            empty_nodes=[
                (_renumber_arcs(node, new_id), *middle, _renumber_arcs(arcs, new_id), _without_spacing(misc))
                for node, *middle, arcs, misc in self.empty_nodes
            ],
        )


def tree_of_heads(labels: Sequence[str], heads: Sequence[int], has_word_order: bool = True) -> Tree:
    """Return the dependency tree of a sentence's words, under `VIRTUAL_ROOT` unless exactly one of them is a root."""
    if heads.count(NO_PARENT) != 1:
        labels = [VIRTUAL_ROOT, *labels]
        heads = [NO_PARENT, *(head + 1 for head in heads)]
    return Tree(labels, heads, range(len(labels)) if has_word_order else None)


def find_bad_head(forms: Sequence[str], heads: Sequence[int]) -> tuple[int, str] | None:
    """Return the first word whose head is out of range or on a cycle, with a message that says so."""
    size = len(heads)
    for word, head in enumerate(heads):
        if not NO_PARENT <= head < size:
            return word, f"the head of {forms[word]!r} is not one of the sentence's {size} words. Check the heads."
    # Climbing from each word stops at the first word seen before, so the whole check takes linear time.
    seen_from = [size] * size
    for start in range(size):
        word = start
        while word != NO_PARENT and seen_from[word] == size:
            seen_from[word] = start
            word = heads[word]
        if word != NO_PARENT and seen_from[word] == start:
            return word, f"the heads form a cycle, so {forms[word]!r} never reaches a root. Break the cycle."
    return None


def _renumber_arcs(arcs: str, new_id: dict[int, int]) -> str:
    """Renumber `7`, `7.1` or `7:nsubj|8.1:obj`. CoNLL-U requires the arcs to be sorted by head."""
    renumbered = []
    for arc in arcs.split("|"):
        head = _NODE_ID.match(arc)
        if not head:
            return arcs
        word = new_id.get(int(head[1]), int(head[1]))
        renumbered.append((word, int(head[2] or 0), f"{word}{arc[head.end(1) :]}"))
    return "|".join(arc for *_, arc in sorted(renumbered))


def _without_spacing(misc: str) -> str:
    return "|".join(note for note in misc.split("|") if not _SPACING.match(note)) or "_"


def check_order(order: Sequence[int], words: int, what: str) -> None:
    """Raise `InputError` unless `order` is a permutation of `words` positions. The message calls it `what`."""
    if sorted(order) != list(range(words)):
        raise InputError(f"{what} is no permutation of its {words} words. Give each position once, counting from 0.")
