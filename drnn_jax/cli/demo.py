"""`drnn demo`: a JSON model, a tree model and a reordering model, trained on generated data."""

import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import zip_longest
from typing import Any

import drnn_jax
from drnn_jax import Tree, draw_text, score_orders, score_trees, synthetic_calls, synthetic_pairs, synthetic_parses
from drnn_jax.data.order_drawing import draw_reordering
from drnn_jax.data.synthetic_trees import ROOT
from drnn_jax.runtime import tune_process

log = logging.getLogger(__name__)

_HELD_OUT = 200
_SIZES: dict[str, Any] = {"state_size": 48, "word_size": 24, "label_size": 24}


def demo() -> None:
    """Train small models on generated trees, a toy language and toy requests, and show their predictions."""
    _compile_quickly()
    tune_process()
    # Imported here, because two threads must not import the same modules at once.
    from drnn_jax import train_json, train_parser, train_reorderer  # noqa: F401

    log.info("Training three small models. This takes about half a minute, much of it to compile.")
    logging.getLogger("drnn_jax").setLevel(logging.WARNING)
    with ThreadPoolExecutor(1) as thread:
        # These two together take about as long as the trees.
        reordering = thread.submit(_reordering)
        calls = thread.submit(_calls)
        print(_trees(), flush=True)
        print(reordering.result(), end="\n\n", flush=True)
        print(calls.result())


def _compile_quickly() -> None:
    """Have XLA optimise less, since these models train for less time than they compile. JAX must not have started."""
    flags = "--xla_backend_optimization_level=1"
    if version("jax").startswith("0.10."):  # XLA aborts on a flag that it does not know.
        flags += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)


def _calls() -> str:
    """Train a JSON model, and return its answers to some new requests."""
    requests = ["Remind me to fix the café sign at 5:30pm.", "Call Zoë Ångström."]
    examples = synthetic_calls(900)
    held_out = examples[:_HELD_OUT]
    model = drnn_jax.train_json(examples[_HELD_OUT:], epochs=8, learning_rate=0.01, **_SIZES)
    values = model.predict([*requests, *(example["source"] for example in held_out)])

    lines = ["A DRNN turns raw requests into calls. It copies their arguments from the text, and follows a schema.", ""]
    for request, value in zip(requests, values, strict=False):
        lines += [request, f"    {json.dumps(value, ensure_ascii=False)}", ""]
    right = sum(value == example["target"] for value, example in zip(values[len(requests) :], held_out, strict=True))
    return "\n".join([*lines, f"the DRNN     on {_HELD_OUT} new requests: exact {100 * right / _HELD_OUT:.1f}"])


def _trees() -> str:
    """Train a DRNN, and return drawings and scores of its predictions."""
    pairs = [(sentence, tree) for sentence, tree in synthetic_pairs(3000) if len(sentence) <= 16]
    sentences, gold = zip(*pairs[:_HELD_OUT], strict=True)
    parser = drnn_jax.train_parser(pairs[_HELD_OUT:], epochs=12, batch=32, dropout=0.0, **_SIZES)
    predicted = parser.predict(sentences)

    lines = ["A DRNN recovers trees from their letters, read breadth-first. Many trees fit one string.", ""]
    nested = [index for index, tree in enumerate(gold) if tree.depths()[-1] > 1 and 4 < len(tree) < 9]
    hits = [index for index in nested if predicted[index] == gold[index]]
    misses = [index for index in nested if index not in hits]
    lines += [f"It gets {len(hits)} of {len(nested)} small nested trees right. Here are hits and a miss.", ""]
    for index in hits[:2] + misses[:1]:
        drawn = (draw_text(tree).splitlines() for tree in (gold[index], predicted[index]) if tree)
        rows = [("true tree", "predicted"), *zip_longest(*drawn, fillvalue="")]
        lines += [" ".join(sentences[index]), *(f"    {left:24}{right}".rstrip() for left, right in rows), ""]
    for name, trees in (("the DRNN", predicted), ("a flat tree", [Tree.node(ROOT, *words) for words in sentences])):
        scores = score_trees(gold, trees, ignore_root=True)
        lines.append(
            f"{name:12} on {_HELD_OUT} new trees: exact {scores['exact']:.1f}, edge F1 {scores['edge_f1']:.1f}"
        )
    return "\n".join([*lines, ""])


def _reordering() -> str:
    """Train a reordering model, and return a drawing and the scores of its predictions."""
    pairs = [(parse, order) for parse, order in synthetic_parses(1200) if len(order) <= 16]
    parses, references = zip(*pairs[:_HELD_OUT], strict=True)
    reorderer = drnn_jax.train_reorderer(pairs[_HELD_OUT:], model="gru", epochs=8, learning_rate=0.01)
    orders = list(reorderer.reorder(parses))

    shown = next(index for index, order in enumerate(orders) if 7 <= len(order) <= 10)
    lines = ["A GRU-RM moves a toy language's verbs from the end of the clause.", ""]
    lines += [draw_reordering(parses[shown], orders[shown]), ""]
    for name, found in (("the GRU-RM", orders), ("source order", [sorted(order) for order in orders])):
        bleu = score_orders([parse.forms for parse in parses], found, references)["bleu"]
        lines.append(f"{name:12} on {_HELD_OUT} new sentences: BLEU {bleu:.1f}")
    return "\n".join(lines)
