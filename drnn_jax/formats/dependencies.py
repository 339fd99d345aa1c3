"""The tree format `conllu`: each sentence of a CoNLL-U file as a dependency tree over its word forms."""

import re
from collections.abc import Iterator, Sequence

from drnn_jax.data.parse import Parse
from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.conllu import format_parse, split_parses
from drnn_jax.formats.quoting import escape, unescape
from drnn_jax.formats.record import Record, join_words
from drnn_jax.formats.text import Lines

SUFFIX = ".conllu"
VIRTUAL_ROOT = "<roots>"
"""The node above the roots of a sentence that has several. It comes first in the word order."""

# The key is not `source`, because treebanks use that for the document that a sentence came from.
_SOURCE = re.compile(r"#\s*source_text\s*=(.*)")
_NO_WORD_ORDER = "# word_order = none"


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. A sentence is its `# source_text` comment, or else the tree's own words."""
    for parsed in split_parses(lines, file):
        tree = _build_tree(parsed) if parsed.forms else None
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
        order = [node for node, entering in tree.walk() if entering]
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
        trees = [record.tree for record in read(enumerate(text.split("\n"), 1), "the text") if record.tree]
    except InputError as error:
        raise InputError(error.message) from None  # The caller knows where the text is in its file.
    if len(trees) != 1:
        raise InputError(f"the text holds {len(trees)} trees. Give exactly one.")
    return trees[0]


def words(tree: Tree) -> list[str]:
    """Return `tree.words()` without the virtual root, if there is one."""
    return tree.words()[_has_virtual_root(tree) :]


def _build_tree(parse: Parse) -> Tree:
    labels, parents = [unescape(form) for form in parse.forms], parse.heads
    if parents.count(NO_PARENT) > 1:
        labels, parents = [VIRTUAL_ROOT, *labels], [NO_PARENT, *(head + 1 for head in parents)]
    return Tree(labels, parents, None if _NO_WORD_ORDER in parse.comments else range(len(labels)))


def _has_virtual_root(tree: Tree) -> bool:
    comes_first = tree.positions is not None and tree.positions[0] == 0
    return tree.labels[0] == VIRTUAL_ROOT and comes_first and tree.parents.count(0) > 1
