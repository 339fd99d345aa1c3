"""`drnn tree score`, `convert` and `show`: the commands that need no model, and so no JAX."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from json import dumps
from typing import Literal

from drnn_jax.cli.flags import Switch, only_first, refuse_swallowed
from drnn_jax.cli.output import records_out
from drnn_jax.errors import InputError
from drnn_jax.formats.dependencies import words
from drnn_jax.formats.record import Record, join_words
from drnn_jax.formats.records import Format, read_predictions, read_trees, write_trees
from drnn_jax.formats.text import create, name
from drnn_jax.trees.bleu import corpus_bleu
from drnn_jax.trees.drawing import draw_svg, draw_text, printable
from drnn_jax.trees.metrics import score_trees

logger = logging.getLogger(__name__)


def score(
    gold: str,
    predicted: str = "-",
    /,
    format: Format | None = None,
    unordered: tuple[str, ...] = (),
    ignore_root: Switch = False,
    json: Switch = False,
) -> None:
    """Compare predicted trees with gold ones: exact match, node and edge F1, and BLEU for dependency trees.

    Args:
        gold: The right trees.
        predicted: One tree for each, as `predict` writes them. `-` is standard input.
        format: The format of the files whose suffix shows none.
        unordered: Labels whose children may come in any order, such as `and` and `or`.
        ignore_root: Leave the root and its edges out of the node and edge scores.
        json: Print one JSON object.
    """
    refuse_swallowed(unordered, predicted)
    records = list(read_predictions(gold, predicted, format))
    _warn_of_wrong_file(records, name(predicted))
    pairs = [(right.tree, guess.tree) for right, guess in records]
    scored = [pair for pair in pairs if any(pair)]
    if not any(right for right, _ in scored):
        raise InputError("the file holds no tree to score against. Name the gold file first.", name(gold))
    if len(scored) < len(pairs):
        logger.warning("Records with a tree in neither file are not scored: %d.", len(pairs) - len(scored))
    rights, guesses = zip(*scored, strict=True)
    if absent := set(unordered).difference(*(tree.labels for tree in rights if tree)):
        logger.warning("No gold tree has the unordered label %s.", ", ".join(map(repr, sorted(absent))))
    scores = score_trees(rights, guesses, unordered, ignore_root)
    if all(tree.positions for pair in scored for tree in pair if tree):
        hypotheses, references = ([words(tree) if tree else [] for tree in trees] for trees in (guesses, rights))
        scores["bleu"] = corpus_bleu(hypotheses, references)
    if json:
        return print(dumps(scores | {"trees": len(scored)}))
    print(f"trees    {len(scored):6}")
    print(f"exact    {scores['exact']:6.2f}")
    for kind in ("node", "edge"):
        f1, precision, recall = (scores[f"{kind}_{measure}"] for measure in ("f1", "precision", "recall"))
        print(f"{kind} F1  {f1:6.2f}   precision {precision:6.2f}   recall {recall:6.2f}")
    if "bleu" in scores:
        print(f"BLEU     {scores['bleu']:6.2f}")


def convert(
    trees: str = "-",
    /,
    *,
    to: Literal[Format, "text"],
    format: Format | None = None,
    source: str | None = None,
    out: str | None = None,
) -> None:
    """Write trees, with their sentences, in another format.

    Args:
        trees: A file or folder of trees. `-` is standard input.
        to: The format to write. `text` is the words of a dependency tree, or the leaves of any other.
        format: The format to read. By default the suffix decides: .jsonl, .conllu, a folder, or else brackets.
        source: A file with the sentence of each tree, one on each line.
        out: The file to write instead of standard output, or the folder that `--to parents` needs.
    """
    if to == "parents" and out is None:
        raise InputError("the parents format is a folder of three files. Name it with --out FOLDER.")
    records = read_trees(trees, format, source)
    if to != "text":
        records = records if to in ("conllu", "jsonl") else _warn_of_word_order(records, to)
        return write_trees(records, to, out or records_out())
    lines = [join_words(words(record.tree) if record.tree else ()) + "\n" for record in records]
    with create(out) if out else nullcontext(records_out()) as stream:
        stream.writelines(lines)


def show(
    trees: str = "-",
    /,
    format: Format | None = None,
    source: str | None = None,
    svg: str | None = None,
    first: int | None = None,
) -> None:
    """Draw trees, each under its sentence.

    Args:
        trees: A file or folder of trees. `-` is standard input.
        format: The format to read. By default the suffix decides: .jsonl, .conllu, a folder, or else brackets.
        source: A file with the sentence of each tree, one on each line.
        svg: Draw into this SVG file instead of the terminal.
        first: Draw only so many trees.
    """
    records: Iterable[Record] = only_first(first, read_trees(trees, format, source))
    if svg is not None:
        records = list(records)
        picture = draw_svg([record.tree for record in records], [" ".join(record.sentence or ()) for record in records])
        with create(svg) as stream:
            stream.write(picture)
        return
    for index, record in enumerate(records):
        if index:
            print()
        if record.sentence:
            print(printable(" ".join(record.sentence)))
        print(draw_text(record.tree) if record.tree else "(no tree)")


def _warn_of_wrong_file(records: list[tuple[Record, Record]], file: str) -> None:
    both = [(right.sentence, guess) for right, guess in records if right.sentence and guess.tree]
    if other := [guess.line for sentence, guess in both if guess.sentence and guess.sentence != sentence]:
        logger.warning("%s:%d: the sentence is not the gold file's. Records like this: %d.", file, other[0], len(other))
    elif both and all(guess.tree and guess.tree.labels == sentence for sentence, guess in both):
        logger.warning("%s: every tree only repeats its sentence. Is this the input, and not the predictions?", file)


def _warn_of_word_order(records: Iterable[Record], format: Format) -> Iterator[Record]:
    warned = False
    for record in records:
        if not warned and record.tree and record.tree.positions:
            logger.warning("%s cannot say where a head stands among its dependents. jsonl and conllu can.", format)
            warned = True
        yield record
