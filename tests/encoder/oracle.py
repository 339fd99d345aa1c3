"""The Tree-LSTM's equations, node by node in NumPy. They accept complex numbers, which gives exact derivatives."""

from functools import cache

import numpy as np


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


@cache
def signs(turn, features):
    """The top bits of MurmurHash3's finaliser, on a sequence that starts at `turn`."""
    bits = (turn + np.arange(features, dtype=np.uint64) * 0x9E3779B9) % 2**32
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        bits = (bits ^ (bits >> shift)) * factor % 2**32
    return np.where((bits >= 2**31) & (turn > 0), -1, 1)


def states(cell, parents, inputs, ordered, order=None):
    """Each node's output. A tree too deep for recursion needs an `order` of its nodes in which children come first."""
    features, done, children = len(cell["forget_child"]), {}, {}
    for node, parent in enumerate(parents):
        children.setdefault(parent, []).append(node)
    by_rank = cell["children"].reshape(-1, features, 3 * features)

    def visit(node):
        if node in done:
            return done[node]
        own, inherited = children.get(node, []), 0
        is_read = "forget_input" in cell or not own
        logits = cell["bias"][0] + is_read * inputs[node] @ cell["input"]
        forget = cell["forget_bias"][0] + (inputs[node] @ cell["forget_input"] if "forget_input" in cell else 0)
        for rank, child in enumerate(own):
            output, memory = visit(child)
            turn, place = divmod(rank, len(by_rank))
            output = output * signs(turn, features) if ordered else output
            logits = logits + output @ by_rank[place]
            gate = sigmoid(forget.reshape(-1, features)[place] + output @ cell["forget_child"])
            inherited = inherited + gate * memory
        input_gate, output_gate, candidate = np.split(logits, 3)
        memory = sigmoid(input_gate) * np.tanh(candidate) + inherited
        done[node] = sigmoid(output_gate) * np.tanh(memory), memory
        return done[node]

    for node in order or ():
        visit(node)
    return np.array([visit(node)[0] for node in range(len(parents))])


def encode(params, codec, tree, ordered, vectors=None):
    """The state of each node of a `Tree`."""
    own = params["params"]
    inputs = own["label_vectors"][[codec.labels.number(label) for label in tree.labels]]
    inputs = inputs if vectors is None else np.hstack([inputs, vectors])
    return states(own["cell"], tree.parents, inputs, ordered, range(len(tree))[::-1] if len(tree) > 200 else None)
