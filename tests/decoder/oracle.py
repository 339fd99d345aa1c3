"""The model's equations, worked node by node in float64 NumPy. It shares no code with the decoder."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def step(kind, weights, state, x):
    """One step of stacked cells. A state is a list of (output, memory), lowest layer first."""
    new = []
    for layer, (h, c) in enumerate(state):
        a, b = x @ weights[f"input_{layer}"] + weights[f"bias_{layer}"][0], h @ weights[f"recurrent_{layer}"]
        if kind == "lstm":
            i, f, g, o = np.split(a + b, 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            x = sigmoid(o) * np.tanh(c)
        else:
            (ar, az, an), (br, bz, bn) = np.split(a, 3), np.split(b, 3)
            x = sigmoid(az + bz) * h + (1 - sigmoid(az + bz)) * np.tanh(an + sigmoid(ar + br) * bn)
        new.append((x, c))
    return new


def encode(weights, config, ids):
    size, runs = config.state_size // (1 + config.bidirectional), []
    for name, order in [("forward", 1), ("backward", -1)][: 1 + config.bidirectional]:
        state, outputs = [(np.zeros(size), np.zeros(size))] * config.layers, []
        for word in ids[::order]:
            state = step(config.encoder_cell, weights[name], state, weights["word_vectors"][word])
            outputs.append(state[-1][0])
        runs.append((np.array(outputs[::order]), outputs[-1]))
    return np.hstack([memory for memory, _ in runs]), np.hstack([last for _, last in runs])


def log_probability(params, codec, words, tree):
    """Of a tree under the two-bit topology, or of a dependency tree under left and right children."""
    config, weights, out = codec.config, params["decoder"], params["decoder"]["readout"]
    ids, children, sided = codec.words.numbers(words), tree.children(), config.topology == "left-right"
    memory, summary = encode(params["encoder"], config, ids)
    zeros = [(np.zeros(config.state_size), np.zeros(config.state_size))] * config.layers

    def dense(layer, x):
        return x @ layer["kernel"] + layer.get("bias", 0)

    def anchor_of(label, row):
        scores = memory @ dense(weights["anchors"]["to_query"], weights["label_vectors"][row]) / np.sqrt(len(summary))
        if config.lexicon:
            scores += 3 * (out["lexicon"] @ out.get("lexicon_labels", np.eye(out["lexicon"].shape[1])))[ids, row]
        return softmax(scores + [5 * (config.copy and word == label) for word in words])

    def steering(gates, anchor):
        distance = np.arange(len(words))[:, None] - np.arange(len(words))  # from the anchor to the position
        near = sum(gate * (distance == 2 - index) for index, gate in enumerate(gates[:5]))
        return 0 if anchor is None else 3 * (near + gates[5] * (distance > 0)) @ anchor

    def visit(node, ancestral, fraternal, left, has_sibling, anchors):
        label, row = tree.labels[node], codec.labels.number(tree.labels[node])
        before = [c for c in children[node] if sided and tree.positions[c] < tree.positions[node]][::-1]
        after = [c for c in children[node] if c not in before]
        bits = np.array([bool(after), has_sibling] + [bool(before)] * sided)

        states = np.hstack([ancestral[-1][0], fraternal[-1][0], [1.0 if left else -1.0] * sided])
        o = h = np.tanh(dense(weights["to_predictive"], states))
        if config.attention:
            e = memory @ dense(weights["attention"]["to_query"], h) / np.sqrt(len(h))
            if config.anchors:
                e += sum(map(steering, np.split(dense(weights["anchors"]["to_gates"], h), 2), anchors))
            o = np.tanh(dense(weights["attention"]["to_output"], np.hstack([h, softmax(e) @ memory])))
        z, bit_logits = o @ out["to_labels"] + out["label_bias"][0], dense(out["to_bits"], o)
        if config.label_first:
            bit_logits = bit_logits + out["label_to_bits"][row].reshape(len(bits), -1) @ o + out["label_bit_bias"][row]
        else:
            z = z + bits @ out["label_shifts"]
        if config.lexicon:
            votes = 3 * softmax(e) @ out["lexicon"][ids]
            z = z + (votes @ out["lexicon_labels"] if "lexicon_labels" in out else votes)
        spelled = np.array([config.copy and word == label for word in words])
        q = softmax(np.hstack([z, e + dense(out["to_pointer"], o)]) if config.copy else z)
        total = np.log((q[row] if row or not spelled.any() else 0) + (q[len(z) :] @ spelled if config.copy else 0))
        of_bits = np.log(np.where(bits, sigmoid(bit_logits), sigmoid(-bit_logits)))
        total += of_bits.sum() - (of_bits[1] if node == 0 else 0)

        x, anchor = weights["label_vectors"][row], anchor_of(label, row) if config.anchors else None
        if config.bit_context:
            x = x + weights["bit_vectors"][bits @ [1, 2, 4][: len(bits)]]
        if config.anchors:
            x = np.hstack([x, anchor @ memory])
        elif config.copy:
            x = np.hstack([x, memory[spelled].mean(0) if spelled.any() else np.zeros(memory.shape[1])])
        to_children = np.hstack([x, fraternal[-1][0]]) if config.parent_context else x
        below = step(config.cell, weights["ancestral"], ancestral, to_children)
        for side, family in enumerate([after, before]):
            state, previous = zeros, None
            for child in family:
                term, passed, previous = visit(child, below, state, side, child != family[-1], (anchor, previous))
                total += term
                state = step(config.cell, weights[f"fraternal_{side}"], state, passed)
        return total, x, anchor

    return visit(0, [(summary, summary)] * config.layers, zeros, False, False, (None, None))[0]
