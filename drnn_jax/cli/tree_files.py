"""`drnn tree score`, `convert` and `show`, which need no model."""

import logging
from collections.abc import Iterable, Iterator
from json import dumps
from typing import Literal

from drnn_jax.cli import flags
from drnn_jax.cli.output import refuse_stdout_as_folder, refuse_to_replace_input, write_text
from drnn_jax.data.drawing import draw_svg, draw_text, printable
from drnn_jax.errors import InputError
from drnn_jax.formats.dependencies import format_words
from drnn_jax.formats.lines import display_name
from drnn_jax.formats.notations import Format
from drnn_jax.formats.record import Record
from drnn_jax.formats.replacing import refuse_lossy_replacement
from drnn_jax.formats.scoring import Comparison
from drnn_jax.formats.tree_files import format_records, read_trees, write_trees

log = logging.getLogger(__name__)


def score(
    gold: str,
    predicted: str = "-",
    /,
    format: Format | None = None,
    unordered: tuple[str, ...] = (),
    ignore_root: flags.Switch = False,
    json: flags.Json = False,
    columns: flags.Columns = None,
    arities: flags.Arities = None,
    errors: flags.Switch = False,
    by_root: flags.Switch = False,
) -> None:
    """Compare predicted trees with gold ones: exact match, node and edge F1, and BLEU for dependency trees.

    Args:
        gold: The correct trees. --columns applies to this file only.
        predicted: One tree for each gold tree, as `predict` writes them. `-` is standard input.
        format: The format of the files whose suffix does not imply one.
        unordered: Labels whose children may come in any order, such as `and` and `or`.
        ignore_root: Leave the root and its edges out of the node and edge scores.
        errors: List each wrong answer, with its line, its sentence and how it differs.
        by_root: Give exact match for each label of the gold root, or for each function of JSON calls.
    """
    flags.refuse_file_as_label(unordered, predicted)
    comparison = Comparison(gold, predicted, flags.read_format(format, arities), columns, unordered)
    scores = comparison.scores(ignore_root)
    if json:
        mistakes = {"errors": [mistake._asdict() for mistake in comparison.mistakes()]} if errors else {}
        roots = {"by_root": comparison.by_root()} if by_root else {}
        return print(dumps({**scores, **mistakes, **roots}))
    if errors:
        for line, sentence, differences in comparison.mistakes():
            heading = f"{display_name(gold)}:{line}: {sentence}"
            print(*map(printable, [heading, *differences]), sep="\n    ", end="\n\n")
    if by_root:
        print(" exact   trees  root")
        for root, row in comparison.by_root().items():
            print(f"{row['exact']:6.2f}  {row['trees']:6}  {printable(root)}")
        print()
    print(f"trees    {scores['trees']:6}")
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
    format: flags.TreeFormat = None,
    source: flags.Source = None,
    out: str | None = None,
    columns: flags.Columns = None,
    arities: flags.Arities = None,
) -> None:
    """Write trees, with their sentences, in another format.

    Args:
        trees: A file or folder of trees. `-` is standard input.
        to: The format to write. `text` is the words of a dependency tree, or the leaves of any other.
        out: The file to write instead of standard output, or the folder that `--to parents` needs.
    """
    if to == "parents":
        if not out:
            raise InputError("the parents format is a folder of three files. Name it with --out FOLDER.")
        refuse_stdout_as_folder(out)
    format = flags.read_format(format, arities, to)
    records: Iterable[Record] = read_trees(trees, format, source, columns)
    if out:
        records = refuse_lossy_replacement(records, out, to, trees, format, source, is_table=columns is not None)
    if to == "text":
        write_text([format_words(record.tree) for record in records], out)
    elif to == "parents" and out:
        write_trees(_warn_of_word_order(records, to), to, out)
    else:
        write_text(format_records(_warn_of_word_order(records, to), flags.with_arities(to, arities)), out)


def show(
    trees: str = "-",
    /,
    format: flags.TreeFormat = None,
    source: flags.Source = None,
    svg: flags.Svg = None,
    first: flags.First = None,
    columns: flags.Columns = None,
    arities: flags.Arities = None,
) -> None:
    """Draw trees, each under its sentence.

    Args:
        trees: A file or folder of trees. `-` is standard input.
    """
    refuse_to_replace_input("--svg", svg, trees, source)
    records = flags.only_first(first, read_trees(trees, flags.read_format(format, arities), source, columns))
    if svg is not None:
        drawn = list(records)
        captions = [" ".join(record.sentence or ()) for record in drawn]
        return write_text([draw_svg([record.tree for record in drawn], captions)], svg)
    for index, record in enumerate(records):
        if index:
            print()
        if record.sentence:
            print(printable(" ".join(record.sentence)))
        print(draw_text(record.tree) if record.tree else "(no tree)")


def _warn_of_word_order(records: Iterable[Record], to: Format) -> Iterator[Record]:
    should_warn = to not in ("conllu", "jsonl")
    for record in records:
        if should_warn and record.tree and record.tree.positions:
            log.warning("%s does not keep a dependency tree's word order. jsonl and conllu do.", to)
            should_warn = False
        yield record
