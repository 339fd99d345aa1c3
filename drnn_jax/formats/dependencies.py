"""The tree format `conllu`: each sentence of a CoNLL-U file as a dependency tree over its word forms."""

import re
from collections.abc import Iterator, Sequence

from drnn_jax.data.parse import VIRTUAL_ROOT, Parse, tree_of_heads
from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import NO_PARENT, Tree, depth_first_order
from drnn_jax.errors import InputError
from drnn_jax.formats.conllu import format_parse, split_parses
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import escape, unescape
from drnn_jax.formats.record import Record, join_words, only_tree

SUFFIX = ".conllu"

# The key is not `source`, because treebanks use that for the document that a sentence came from.
_SOURCE = re.compile(r"#\s*source_text\s*=(.*)")
_NO_WORD_ORDER = "# word_order = none"


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. A sentence is its `# source_text` comment, or else the tree's own words."""
    for parsed in split_parses(lines, file):
        labels = [unescape(form) for form in parsed.forms]
        tree = tree_of_heads(labels, parsed.heads, _NO_WORD_ORDER not in parsed.comments) if labels else None
        source = next((comment[1] for comment in map(_SOURCE.match, parsed.comments) if comment), None)
        if source is None and tree and tree.positions:
            source = " ".join(words(tree))
        yield Record(None if source is None else tuple(split_words(source)), tree, parsed.line or 0)


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return one record's rows. A tree without positions is written depth-first, under a comment that says so."""
    comments = [] if sentence is None else [f"# source_text = {join_words(sentence)}".rstrip()]
    if tree is None:
        return format_parse(Parse((), (), (), (), comments=comments))
    if tree.positions is None:
        order = depth_first_order(tree)
    else:
        order = sorted(range(len(tree)), key=tree.positions.__getitem__)[_has_virtual_root(tree) :]
    row_of = {node: index for index, node in enumerate(order)}
    forms = [escape(tree.labels[node], r"\A\s|\s\Z|(?<=\s)\s") for node in order]
    heads = [row_of.get(tree.parents[node], NO_PARENT) for node in order]
    relations = ["root" if head == NO_PARENT else "dep" for head in heads]
    comments.append(_NO_WORD_ORDER if tree.positions is None else f"# text = {' '.join(forms)}")
    return format_parse(Parse(forms, ["_"] * len(forms), relations, heads, comments=comments))


def parse(text: str) -> Tree:
    """Parse the rows of one sentence."""
    try:
        return only_tree(read(enumerate(text.split("\n"), 1), "the text"))
    except InputError as error:
        raise InputError(error.message) from None  # The caller knows where the text is in its file.


def words(tree: Tree | None) -> list[str]:
    """Return `tree.words()` without the virtual root, if there is one."""
    return tree.words()[_has_virtual_root(tree) :] if tree else []


def format_words(tree: Tree | None) -> str:
    """Return the line that holds a tree's words."""
    return join_words(words(tree)) + "\n"


def _has_virtual_root(tree: Tree) -> bool:
    comes_first = tree.positions is not None and tree.positions[0] == 0
    return tree.labels[0] == VIRTUAL_ROOT and comes_first and tree.parents.count(0) > 1
