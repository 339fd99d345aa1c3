"""Random models, sentences and grammars. This module imports no JAX, so the sanitizers can run it."""

from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.numbered import NumberedSentences
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.engines.interface import TreeModelSpec, TreeQuery
from drnn_jax.errors import InputError
from drnn_jax.schema import tables
from drnn_jax.schema.automaton import OTHER, Automaton, Copy

PRETRAINED = Architecture(vocabulary_size=9, positions=8, width=10, layers=1, heads=1, feed_forward_width=4)


def spec_of(preset="default", labels=7, words=9, features=0, tags=0, pretrained=None, **options):
    config = TreeConfig.paper() if preset == "paper" else TreeConfig()
    options = {"state_size": 20, "word_size": 5, "label_size": 4, "word_shapes": features > 0} | options
    options |= {"encoder": "some/model", "freeze_encoder": True} if pretrained else {}
    return TreeModelSpec(replace(config, **options), labels, words, features, tags, pretrained)


def random_spec(rng):
    def flip(chance=0.5):
        return bool(rng.random() < chance)

    attention = flip(0.8)
    copy = attention and flip(0.7)
    spans = copy and flip(0.3)
    labels, words = [(2, 1), (7, 9), (16, 9), (33, 20), (7, 1500), (2100, 9)][
        rng.choice(6, p=[0.1, 0.4, 0.15, 0.15, 0.1, 0.1])
    ]
    return spec_of(
        labels=labels,
        words=words,
        features=6 * flip(0.3),
        tags=int(rng.choice([3, 17])) if spans else 0,
        pretrained=PRETRAINED if flip(0.2) else None,
        state_size=int(rng.choice([2, 7, 16, 33, 70])),
        layers=int(rng.choice([1, 1, 2, 3])),
        cell="gru" if flip() else "lstm",
        encoder_cell="gru" if flip() else "lstm",
        bidirectional=flip(),
        attention=attention,
        copy=copy,
        spans=spans,
        lexicon=attention and flip(0.7),
        anchors=attention and flip(0.3),
        label_first=flip(0.7),
        parent_context=flip(),
        bit_context=flip(),
    )


def parameter_shapes(spec):
    """The shape of each parameter, by its path. A test holds these to the Flax module's."""
    config, labels, size = spec.config, spec.labels, spec.config.state_size
    directions = ["forward", "backward"][: 1 + config.bidirectional]
    width = size // len(directions) * len(directions)
    shapes = {}

    def cell(scope, kind, inputs, size):
        gates = (3 if kind == "gru" else 4) * size
        for layer in range(config.layers):
            shapes[f"{scope}/input_{layer}"] = (size if layer else inputs, gates)
            shapes[f"{scope}/bias_{layer}"] = (1, gates)
            shapes[f"{scope}/recurrent_{layer}"] = (size, gates)

    def dense(scope, inputs, outputs, bias=True):
        shapes[f"{scope}/kernel"] = (inputs, outputs)
        if bias:
            shapes[f"{scope}/bias"] = (outputs,)

    if spec.pretrained:
        shapes["encoder/state_scale"] = (1, 1)
    else:
        shapes["encoder/word_vectors"] = (spec.words, config.word_size)
    if spec.features:
        shapes["encoder/feature_vectors"] = (spec.features, 32)
    inputs = (spec.pretrained.width if spec.pretrained else config.word_size) + (96 if spec.features else 0)
    for direction in directions:
        cell(f"encoder/{direction}", config.encoder_cell, inputs, size // len(directions))
    if spec.tags:
        dense("tagger/to_tags", width, spec.tags)
        dense("tagger/from_tags", spec.tags, width, bias=False)

    shapes["decoder/label_vectors"] = (labels, config.label_size)
    inputs = config.label_size + width * (config.copy or config.anchors)
    cell("decoder/ancestral", config.cell, inputs + size * config.parent_context, size)
    cell("decoder/fraternal_0", config.cell, inputs, size)
    dense("decoder/to_predictive", 2 * size, size, bias=False)
    if width != size:
        dense("decoder/from_summary", width, size)
    if config.bit_context:
        shapes["decoder/bit_vectors"] = (8, config.label_size)
    if config.attention:
        dense("decoder/attention/to_query", size, width, bias=False)
        dense("decoder/attention/to_output", size + width, size)
    if config.anchors:
        dense("decoder/anchors/to_query", config.label_size, width)
        dense("decoder/anchors/to_gates", size, 12)
    if config.spans:
        shapes["decoder/span_lengths"] = (16,)

    shapes["decoder/readout/to_labels"] = (size, labels)
    shapes["decoder/readout/label_bias"] = (1, labels)
    dense("decoder/readout/to_bits", size, 2)
    if config.label_first:
        shapes["decoder/readout/label_to_bits"] = (labels, 2 * size)
        shapes["decoder/readout/label_bit_bias"] = (labels, 2)
    else:
        shapes["decoder/readout/label_shifts"] = (2, labels)
    if config.copy:
        dense("decoder/readout/to_pointer", size, 1)
    if config.lexicon and (spec.words * labels > 1 << 20 or labels > 2048):
        shapes["decoder/readout/lexicon"] = (spec.words, 64)
        shapes["decoder/readout/lexicon_labels"] = (64, labels)
    elif config.lexicon:
        shapes["decoder/readout/lexicon"] = (spec.words, labels)
    return shapes


def random_weights(rng, spec, shapes=None):
    """Parameters by their paths. None is zero, and the bits lean to one side or the other, so trees vary in size."""
    weights = {}
    for name, shape in (shapes or parameter_shapes(spec)).items():
        is_product = len(shape) == 2 and shape[0] > 2 and not name.endswith(("vectors", "lexicon", "bits", "bias"))
        weights[name] = rng.normal(0, 2 / shape[0] ** 0.5 if is_product else 0.5, shape).astype(np.float32)
    weights["decoder/readout/to_bits/bias"] += np.float32(rng.uniform(-0.5, 2))
    return weights


def as_params(weights):
    params = {}
    for path, values in weights.items():
        *scopes, name = "params", *path.split("/")
        own = params
        for scope in scopes:
            own = own.setdefault(scope, {})
        own[name] = values
    return params


def random_sentences(rng, spec, lengths):
    """Sentences in which words repeat, and give a label of the vocabulary or only themselves."""
    tokens = sum(lengths)
    copy_labels = []
    for length in lengths:
        first = {}
        for position, name in enumerate(rng.integers(1, spec.labels + 5, length).tolist()):
            is_label = name < spec.labels and rng.random() < 0.5
            own = name if is_label else first.setdefault(name % 5, spec.labels + position)
            copy_labels.append(spec.labels + position if spec.config.spans else own)
    columns = {}
    if spec.config.spans:
        columns["kind"] = rng.integers(3, size=tokens, dtype=np.int32)
    if spec.features:
        columns["features"] = rng.integers(spec.features, size=(tokens, 3), dtype=np.int32)
        columns["rare_features"] = np.zeros((tokens, 3), bool)
    if spec.pretrained:
        columns["vectors"] = rng.normal(size=(tokens, spec.pretrained.width)).astype(np.float32)
    word = rng.integers(spec.words, size=tokens, dtype=np.int32)
    return NumberedSentences(word, np.array(copy_labels, np.int32), np.array(lengths, np.int32), spec.words, columns)


def one_sentence(sentences, index):
    end = sentences.lengths[: index + 1].sum()
    rows = slice(end - sentences.lengths[index], end)
    columns = {name: column[rows] for name, column in sentences.columns.items()}
    lengths = sentences.lengths[index : index + 1]
    return NumberedSentences(sentences.word[rows], sentences.copy_labels[rows], lengths, sentences.first_rare, columns)


def random_grammar(rng, spec, max_nodes, packed=False):
    """Tables that allow some tree within the limit. Some states need a copy of a kind that a sentence may lack."""
    labels = Vocabulary(map(str, range(1, spec.labels)))
    symbols = [*labels.entries[:6], Copy(0), Copy(1), Copy(2), OTHER]
    for _ in count():
        states = int(rng.integers(2, 7))
        shares = rng.choice([0.15, 0.5], states)
        rules = [
            {symbol: tuple(rng.integers(states + 1, size=2).tolist()) for symbol in symbols if rng.random() < share}
            for share in shares
        ]
        automaton = Automaton(0, [*rules, {}], [*(rng.random(states) < 0.4).tolist(), True])
        try:
            with patch.object(tables, "_MOST_PLAIN_ENTRIES", 0 if packed else 1 << 22):
                grammar = tables.compile_tables(automaton, labels)
        except InputError:
            continue
        if grammar.smallest_tree <= max_nodes:
            return grammar


def query_of(grammar=None, **search):
    return TreeQuery(Search(**search), largest_nodes=10, grammar=grammar)


def breadth_first(nodes):
    """Sort a tree of (label, parent) level by level, as the engine gives it."""
    order = [0] if nodes else []
    for node in order:
        order += [child for child, (_, parent) in enumerate(nodes) if parent == node]
    return tuple((nodes[node][0], order.index(nodes[node][1]) if node else -1) for node in order)


def trees_of(found):
    """For each sentence, the labels and parents of each of its trees."""
    ends = np.cumsum(found.size).reshape(found.size.shape)
    nodes = list(zip(found.label.tolist(), found.parent.tolist(), strict=True))
    return [
        [tuple(nodes[end - size : end]) for end, size in zip(own_ends, sizes, strict=True)]
        for own_ends, sizes in zip(ends, found.size, strict=True)
    ]
