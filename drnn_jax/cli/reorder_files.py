"""`drnn reorder oracle`, `score` and `show`. These commands need no model, so they do not import JAX."""

from collections.abc import Iterable, Sequence
from itertools import tee
from json import dumps

from drnn_jax.cli.flags import Switch, only_first
from drnn_jax.cli.output import refuse_to_replace_input, safe_stdout, write_text
from drnn_jax.data.drawing import printable
from drnn_jax.data.links import Link, reference_order
from drnn_jax.data.order_automaton import execution_of, format_execution
from drnn_jax.data.order_drawing import draw_reordering, draw_reorderings_svg
from drnn_jax.data.order_metrics import score_orders
from drnn_jax.data.parse import Parse
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import (
    Input,
    Output,
    format_reordered,
    read_aligned,
    read_orders,
    read_references,
    read_source,
)


def oracle(parses: str, alignments: str, /, to: Output = "text", format: Input = "conllu") -> None:
    """Put each sentence in its reference order, which sorts words by the leftmost target word they are linked to.

    Args:
        parses: The source sentences. `-` is standard input.
        alignments: A line of source-target links for each sentence, counted from 0.
        to: What to write: the words, their old positions, the parse, or the links, each in the new order.
        format: How the sentences are written: CoNLL-U or CoNLL-X, or tokenized text with one on each line.
    """
    check_output(to, format)
    aligned = read_aligned(parses, alignments, format)
    write_reordered(((parse, links, reference_order(len(parse), links)) for parse, links in aligned), to)


def score(
    parses: str, alignments: str, permutations: str | None = None, /, json: Switch = False, format: Input = "conllu"
) -> None:
    """Score orders against the reference orders by BLEU, Kendall's tau and FRS, with the source order as a baseline.

    Args:
        parses: The source sentences.
        alignments: A line of source-target links for each sentence, counted from 0.
        permutations: The output of `apply --to permutation`, or `-`. Without it, only the source order is scored.
        json: Print one JSON object.
        format: How the sentences are written: CoNLL-U or CoNLL-X, or tokenized text with one on each line.
    """
    pairs = read_references(parses, alignments, format)
    sentences, references = [parse.forms for parse, _ in pairs], [order for _, order in pairs]
    rows = {"source order": score_orders(sentences, [range(len(words)) for words in sentences], references)}
    if permutations is not None:
        orders = list(read_orders((parse for parse, _ in pairs), parses, permutations))
        rows["reordered"] = score_orders(sentences, orders, references)
    if json:
        source = {f"source_{measure}": value for measure, value in rows["source order"].items()}
        return print(dumps(rows.get("reordered", rows["source order"]) | source | {"sentences": len(pairs)}))
    print(f"{f'{len(pairs)} sentences':<18}{'BLEU':>7}{'tau':>9}{'FRS':>9}")
    for label, row in rows.items():
        print(f"{label:<18}{row['bleu']:7.2f}{row['tau']:9.4f}{row['frs']:9.4f}")
    if permutations is not None:
        bleu, tau, frs = (value - rows["source order"][measure] for measure, value in rows["reordered"].items())
        print(f"{'gain':<18}{bleu:+7.2f}{tau:+9.4f}{frs:+9.4f}")


def show(
    parses: str,
    permutations: str = "-",
    /,
    svg: str | None = None,
    actions: Switch = False,
    first: int | None = None,
    format: Input = "conllu",
) -> None:
    """Draw each sentence, with lines from the old order to the new.

    Args:
        parses: The source sentences.
        permutations: The output of `apply` or `oracle` with `--to permutation`. `-` is standard input.
        svg: Draw into this SVG file instead of the terminal. `-` is standard output.
        actions: Also print the reordering automaton's actions.
        first: Draw only this many sentences.
        format: How the sentences are written: CoNLL-U or CoNLL-X, or tokenized text with one on each line.
    """
    refuse_to_replace_input("--svg", svg, parses, permutations)
    if svg == "-" and actions:
        raise InputError("--svg - and --actions would both write to standard output. Name a file for --svg.")
    if actions and format == "text":
        raise InputError("--actions walks a dependency parse, and text has none. Leave it out, or give parses.")
    drawn, checked = tee(read_source(parses, format))
    pairs = []
    for parse, order in only_first(first, zip(drawn, read_orders(checked, parses, permutations), strict=True)):
        if svg is None:
            print(draw_reordering(parse, order), end="\n\n")
        else:
            pairs.append((parse, order))
        if actions:
            print(printable(format_execution(parse, execution_of(parse, order)), but="\n"), end="\n\n")
    if svg is not None:
        write_text([draw_reorderings_svg(pairs)], svg)


def check_output(to: Output, format: Input) -> None:
    """Refuse to write parses of sentences that have none."""
    if (to, format) == ("conllu", "text"):
        raise InputError("--to conllu needs parses, but the input is text. Choose text, permutation or alignment.")


def write_reordered(sentences: Iterable[tuple[Parse, Sequence[Link], Sequence[int]]], to: Output) -> None:
    """Write each parse in its order, one record for each."""
    safe_stdout().writelines(format_reordered(parse, order, to, links) for parse, links, order in sentences)
