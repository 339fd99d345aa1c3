"""`drnn reorder oracle`, `score` and `show`, which need no model."""

from itertools import tee
from json import dumps
from typing import Annotated

from tyro.conf import arg

from drnn_jax import format_reordered, read_aligned, read_references, reference_order, score_orders
from drnn_jax.cli import flags
from drnn_jax.cli.output import refuse_to_replace_input, write_text
from drnn_jax.data.drawing import printable
from drnn_jax.data.order_automaton import execution_of, format_execution
from drnn_jax.data.order_drawing import draw_reordering, draw_reorderings_svg
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import Input, Output, read_orders, read_source

SourceFormat = Annotated[Input, arg(help="How the sentences are written: CoNLL-U or CoNLL-X, or tokenized text.")]


def oracle(parses: str, alignments: str, /, to: Output = "text", format: SourceFormat = "conllu") -> None:
    """Put each sentence in its reference order, which sorts words by the leftmost target word they are linked to.

    Args:
        parses: The source sentences. `-` is standard input.
        alignments: A line of source-target links for each sentence, counted from 0.
        to: What to write: the words, their old positions, the parse, or the links, each in the new order.
    """
    check_output(to, format)
    aligned = read_aligned(parses, alignments, format)
    write_text(format_reordered(parse, reference_order(len(parse), links), to, links) for parse, links in aligned)


def score(
    parses: str,
    alignments: str,
    permutations: str | None = None,
    /,
    json: flags.Json = False,
    format: SourceFormat = "conllu",
) -> None:
    """Score orders against the reference orders by BLEU, Kendall's tau and FRS, with the source order as a baseline.

    Args:
        parses: The source sentences.
        alignments: A line of source-target links for each sentence, counted from 0.
        permutations: The output of `apply --to permutation`, or `-`. Without it, only the source order is scored.
    """
    pairs = read_references(parses, alignments, format)
    sentences = [parse.forms for parse, _ in pairs]
    references = [order for _, order in pairs]
    baseline = score_orders(sentences, [range(len(words)) for words in sentences], references)
    scores = baseline
    if permutations is not None:
        orders = list(read_orders((parse for parse, _ in pairs), parses, permutations))
        scores = score_orders(sentences, orders, references)
    if json:
        source_scores = {f"source_{measure}": value for measure, value in baseline.items()}
        return print(dumps(scores | source_scores | {"sentences": len(pairs)}))
    print(f"{f'{len(pairs)} sentences':<18}{'BLEU':>7}{'tau':>9}{'FRS':>9}")
    print("source order      {bleu:7.2f}{tau:9.4f}{frs:9.4f}".format_map(baseline))
    if permutations is not None:
        gains = {measure: scores[measure] - baseline[measure] for measure in scores}
        print("reordered         {bleu:7.2f}{tau:9.4f}{frs:9.4f}".format_map(scores))
        print("gain              {bleu:+7.2f}{tau:+9.4f}{frs:+9.4f}".format_map(gains))


def show(
    parses: str,
    permutations: str = "-",
    /,
    svg: flags.Svg = None,
    actions: flags.Switch = False,
    first: flags.First = None,
    format: SourceFormat = "conllu",
) -> None:
    """Draw each sentence, with lines from the old order to the new.

    Args:
        parses: The source sentences.
        permutations: The output of `apply` or `oracle` with `--to permutation`. `-` is standard input.
        actions: Also print the reordering automaton's actions.
    """
    refuse_to_replace_input("--svg", svg, parses, permutations)
    if svg == "-" and actions:
        raise InputError("--svg - and --actions would both write to standard output. Name a file for --svg.")
    if actions and format == "text":
        raise InputError("--actions walks a dependency parse, and text has none. Leave it out, or give parses.")
    drawn, checked = tee(read_source(parses, format))
    pairs = []
    for parse, order in flags.only_first(first, zip(drawn, read_orders(checked, parses, permutations), strict=True)):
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
