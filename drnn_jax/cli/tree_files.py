"""`drnn tree score`, `convert` and `show`. These commands need no model, so they do not import JAX."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from json import dumps
from typing import Any, Literal

from drnn_jax.cli.flags import Arities, Columns, Switch, only_first, read_format, refuse_file_as_label, with_arities
from drnn_jax.cli.output import refuse_stdout_as_folder, refuse_to_replace_input, safe_stdout, write_text
from drnn_jax.data.bleu import corpus_bleu
from drnn_jax.data.drawing import draw_svg, draw_text, printable
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree_metrics import is_exact_match, score_trees
from drnn_jax.errors import InputError
from drnn_jax.formats.dependencies import words
from drnn_jax.formats.differences import differences, root_label
from drnn_jax.formats.losses import refuse_lossy_replacement
from drnn_jax.formats.notations import Format
from drnn_jax.formats.record import Record, join_words
from drnn_jax.formats.records import read_predictions, read_trees, write_trees
from drnn_jax.formats.text import display_name, excerpt

logger = logging.getLogger(__name__)


def score(
    gold: str,
    predicted: str = "-",
    /,
    format: Format | None = None,
    unordered: tuple[str, ...] = (),
    ignore_root: Switch = False,
    json: Switch = False,
    columns: Columns = None,
    arities: Arities = None,
    errors: Switch = False,
    by_root: Switch = False,
) -> None:
    """Compare predicted trees with gold ones: exact match, node and edge F1, and BLEU for dependency trees.

    Args:
        gold: The correct trees.
        predicted: One tree for each gold tree, as `predict` writes them. `-` is standard input.
        format: The format of the files whose suffix does not imply one.
        unordered: Labels whose children may come in any order, such as `and` and `or`.
        ignore_root: Leave the root and its edges out of the node and edge scores.
        json: Print one JSON object.
        columns: The sentence's and the tree's columns, if the gold file is a table: header names, or numbers from 1.
        arities: For format prefix, more operators and their numbers of operands, as in "sin=1 ^=2".
        errors: List each wrong answer, with its line, its sentence and how it differs.
        by_root: Give exact match for each label of the gold root, or for each function of JSON calls.
    """
    refuse_file_as_label(unordered, predicted)
    records = list(read_predictions(gold, predicted, read_format(format, arities), columns))
    for expected, found in records:
        _check_pair(expected, found, display_name(gold), display_name(predicted))
    pairs = [(expected.tree, found.tree) for expected, found in records]
    scored = [pair for pair in pairs if any(pair)]
    if not any(expected for expected, _ in scored):
        raise InputError("the file holds no tree to score against. Name the gold file first.", display_name(gold))
    if len(scored) < len(pairs):
        logger.info("Records with a tree in neither file are not scored: %d.", len(pairs) - len(scored))
    gold_trees, predicted_trees = zip(*scored, strict=True)
    _check_unordered(unordered, {label for tree in gold_trees if tree for label in tree.labels})
    scores = score_trees(gold_trees, predicted_trees, unordered, ignore_root)
    if all(tree.positions for pair in scored for tree in pair if tree):
        hypotheses, references = (
            [words(tree) if tree else [] for tree in trees] for trees in (predicted_trees, gold_trees)
        )
        scores["bleu"] = corpus_bleu(hypotheses, references)
    answered = [pair for pair in records if pair[0].tree or pair[1].tree]
    wrong = _wrong_answers(answered, unordered) if errors else []
    roots = _scores_by_root(answered, unordered) if by_root else {}
    if json:
        details = ({"errors": wrong} if errors else {}) | ({"by_root": roots} if by_root else {})
        return print(dumps({**scores, "trees": len(scored), **details}))
    for one in wrong:
        lines = [
            f"{display_name(gold)}:{one['line']}: {one['sentence']}",
            *(f"    {own}" for own in one["differences"]),
        ]
        print(*map(printable, lines), "", sep="\n")
    if roots:
        print(" exact   trees  root")
        print(
            *(f"{own['exact']:6.2f}  {own['trees']:6}  {printable(root)}" for root, own in roots.items()), "", sep="\n"
        )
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
    columns: Columns = None,
    arities: Arities = None,
) -> None:
    """Write trees, with their sentences, in another format.

    Args:
        trees: A file or folder of trees. `-` is standard input.
        to: The format to write. `text` is the words of a dependency tree, or the leaves of any other.
        format: The format to read. By default the suffix decides: .jsonl, .conllu, a folder, or else brackets.
        source: A file with the sentence of each tree, one on each line.
        out: The file to write instead of standard output, or the folder that `--to parents` needs.
        columns: Read a table, with the sentence and the tree in these columns: header names, or numbers from 1.
        arities: For format prefix, more operators and their numbers of operands, as in "sin=1 ^=2".
    """
    if to == "parents":
        if not out:
            raise InputError("the parents format is a folder of three files. Name it with --out FOLDER.")
        refuse_stdout_as_folder(out)
    format = read_format(format, arities, to)
    records: Iterable[Record] = read_trees(trees, format, source, columns)
    if out:
        records = refuse_lossy_replacement(records, out, to, trees, format, source, is_table=columns is not None)
    if to != "text":
        records = records if to in ("conllu", "jsonl") else _warn_of_word_order(records, to)
        return write_trees(records, with_arities(to, arities), out if out and out != "-" else safe_stdout())
    lines = [join_words(words(record.tree) if record.tree else ()) + "\n" for record in records]
    write_text(lines, out)


def show(
    trees: str = "-",
    /,
    format: Format | None = None,
    source: str | None = None,
    svg: str | None = None,
    first: int | None = None,
    columns: Columns = None,
    arities: Arities = None,
) -> None:
    """Draw trees, each under its sentence.

    Args:
        trees: A file or folder of trees. `-` is standard input.
        format: The format to read. By default the suffix decides: .jsonl, .conllu, a folder, or else brackets.
        source: A file with the sentence of each tree, one on each line.
        svg: Draw into this SVG file instead of the terminal. `-` is standard output.
        first: Draw only this many trees.
        columns: Read a table, with the sentence and the tree in these columns: header names, or numbers from 1.
        arities: For format prefix, more operators and their numbers of operands, as in "sin=1 ^=2".
    """
    refuse_to_replace_input("--svg", svg, trees, source)
    records: Iterable[Record] = only_first(first, read_trees(trees, read_format(format, arities), source, columns))
    if svg is not None:
        records = list(records)
        picture = draw_svg([record.tree for record in records], [" ".join(record.sentence or ()) for record in records])
        return write_text([picture], svg)
    for index, record in enumerate(records):
        if index:
            print()
        if record.sentence:
            print(printable(" ".join(record.sentence)))
        print(draw_text(record.tree) if record.tree else "(no tree)")


def _wrong_answers(records: list[tuple[Record, Record]], unordered: tuple[str, ...]) -> list[dict[str, Any]]:
    return [
        {"line": gold.line, "sentence": text_of(gold.sentence or ()), "differences": differences(gold, found)}
        for gold, found in records
        if not is_exact_match(gold.tree, found.tree, unordered)
    ]


def _scores_by_root(records: list[tuple[Record, Record]], unordered: tuple[str, ...]) -> dict[str, dict[str, float]]:
    matches = defaultdict[str, list[bool]](list)
    for gold, found in records:
        matches[root_label(gold)].append(is_exact_match(gold.tree, found.tree, unordered))
    commonest_first = sorted(matches.items(), key=lambda item: (-len(item[1]), item[0]))
    return {root: {"exact": 100 * sum(own) / len(own), "trees": len(own)} for root, own in commonest_first}


def _check_pair(gold: Record, predicted: Record, gold_file: str, predicted_file: str) -> None:
    """Refuse a prediction that says that it answers another sentence, or whose sentence has no gold tree."""
    if gold.sentence and not gold.tree and predicted.tree:
        raise InputError(
            "this sentence has no tree. Give it one, or if it is a title, delete it.", gold_file, gold.line
        )
    expected = _comparable_source(gold)
    stated = _comparable_source(predicted)
    if expected and stated and stated != expected:
        sentences = [excerpt(text_of(record.sentence or ())) for record in (predicted, gold)]
        cause = f"this answers {sentences[0]!r}, but line {gold.line} of the gold file has {sentences[1]!r}"
        raise InputError(f"{cause}. Predict from the gold file's sentences, in order.", predicted_file, predicted.line)


def _comparable_source(record: Record) -> str:
    """Return a record's source sentence without its case and spaces, which tokenizing changes."""
    sentence = _squeeze(record.sentence or ())
    # A dependency tree that states no source has its own words as its sentence. They may be a translation.
    is_own_words = record.tree and record.tree.positions and sentence == _squeeze(words(record.tree))
    return "" if is_own_words else sentence


def _squeeze(sentence: Sequence[str]) -> str:
    return "".join(unicodedata.normalize("NFC", "".join(sentence)).casefold().split())


def _check_unordered(unordered: Sequence[str], gold_labels: set[str]) -> None:
    """Refuse a label that is plainly mistyped. One that is merely absent from this gold file changes no score."""
    absent = sorted(set(unordered) - gold_labels)
    spellings = {label.casefold(): label for label in gold_labels}
    for label in absent:
        meant = [spellings[part] for part in re.split(r"[,\s]+", label.casefold()) if part in spellings]
        if meant:
            remedy = "Spell each label as the trees do, with spaces between them."
            raise InputError(f"`unordered` has {label!r}, but the gold trees have {meant[0]!r}. {remedy}")
    if absent:
        logger.warning("No gold tree has the unordered label %s.", ", ".join(map(repr, absent)))


def _warn_of_word_order(records: Iterable[Record], format: Format) -> Iterator[Record]:
    warned = False
    for record in records:
        if not warned and record.tree and record.tree.positions:
            logger.warning("%s does not keep a dependency tree's word order. jsonl and conllu do.", format)
            warned = True
        yield record
