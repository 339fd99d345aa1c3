"""The model's equations for one sentence, node by node, in NumPy's float64."""

from typing import NamedTuple

import numpy as np

CHOICES = [(False, False), (False, True), (True, False), (True, True)]  # has a child, has a next sibling


def sigmoid(logit):
    return np.tanh(logit / 2) / 2 + 0.5


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


class Node(NamedTuple):
    ancestral: list
    fraternal: list
    parent: int | None = None  # its label
    previous: int | None = None


class Oracle:
    def __init__(self, spec, weights, sentence):
        self.spec = spec
        self.config = config = spec.config
        self.weights = {name.removeprefix("decoder/").removeprefix("readout/"): own for name, own in weights.items()}
        self.sentence = sentence
        self.encoded, self.summary = self._encode()
        self.memory = self.encoded
        if spec.tags:
            self.tags = log_softmax(self._dense("tagger/to_tags", self.memory))
            self.memory = self.memory + self._dense("tagger/from_tags", np.exp(self.tags))
        if config.lexicon:
            self.votes = 3.0 * self.weights["lexicon"][sentence.word].astype(float)
            if "lexicon_labels" in self.weights:
                self.votes = self.votes @ self.weights["lexicon_labels"]
        is_as_wide = len(self.summary) == config.state_size
        root = self.summary if is_as_wide else np.tanh(self._dense("from_summary", self.summary))
        self.root = Node([(root, root)] * config.layers, self._zeros(config.state_size))

    def successor(self, node, label, choice, is_child):
        config = self.config
        inputs = self.weights["label_vectors"][self._known(label)].astype(float)
        if config.bit_context:
            inputs = inputs + self.weights["bit_vectors"][CHOICES[choice][0] + 2 * CHOICES[choice][1]]
        if config.anchors:
            inputs = np.hstack([inputs, self._anchor(label) @ self.memory])
        elif config.copy:
            gives = self.sentence.copy_labels == label
            inputs = np.hstack([inputs, gives @ self.memory / max(gives.sum(), 1)])
        if not is_child:
            return node._replace(
                fraternal=self._step("fraternal_0", config.cell, node.fraternal, inputs), previous=label
            )
        if config.parent_context:
            inputs = np.hstack([inputs, node.fraternal[-1][0]])
        return Node(self._step("ancestral", config.cell, node.ancestral, inputs), self._zeros(config.state_size), label)

    def outcomes(self, node):
        """The log-probability of each label with each choice of bits, as [labels, choices]."""
        config, weights, labels = self.config, self.weights, self.spec.labels
        output = np.tanh(self._dense("to_predictive", np.hstack([node.ancestral[-1][0], node.fraternal[-1][0]])))
        if config.attention:
            scores = self._attention_scores(node, output)
            attention = np.exp(log_softmax(scores))
            output = np.tanh(self._dense("attention/to_output", np.hstack([output, attention @ self.memory])))
        logits = output @ weights["to_labels"] + weights["label_bias"][0]
        if config.lexicon:
            logits = logits + attention @ self.votes
        pointer = scores + self._dense("to_pointer", output) if config.copy else np.zeros(0)

        bits = np.tile(self._dense("to_bits", output), (labels + len(pointer), 1))
        if config.label_first:
            own = weights["label_to_bits"].reshape(labels, 2, -1) @ output + weights["label_bit_bias"]
            bits += own[[*range(labels), *[0] * len(pointer)]]
        if node.parent is None:
            bits[:, 1] = -1e9
        columns = []
        for choice in CHOICES:
            shifted = logits if config.label_first else logits + np.array(choice) @ weights["label_shifts"]
            separate = log_softmax(np.hstack([shifted, pointer]))
            merged = np.hstack([separate[:labels], np.full(len(pointer), -np.inf)])
            np.logaddexp.at(merged, self.sentence.copy_labels[: len(pointer)], separate[labels:])
            columns.append(merged - np.logaddexp(0, np.where(choice, -bits, bits)).sum(1))
        return np.stack(columns, axis=1)

    def walk(self, tree):
        """Yield each node's outcomes, label and choice, for a tree of (label, parent) that no limit has cut."""
        parents = [parent for _, parent in tree]
        waiting = {0: self.root}
        for index, (label, parent) in enumerate(tree):
            child = parents.index(index) if index in parents else None
            sibling = parents.index(parent, index + 1) if parent in parents[index + 1 :] else None
            choice = CHOICES.index((child is not None, sibling is not None))
            node = waiting.pop(index)
            yield self.outcomes(node), label, choice
            for place, is_child in ((child, True), (sibling, False)):
                if place is not None:
                    waiting[place] = self.successor(node, label, choice, is_child)

    def greedy(self, max_nodes, max_depth):
        """Return the tree, its score, whether it is cut, and the smallest lead that any of its outcomes had."""
        queue = [(self.root, -1, 0)]
        tree, score, cut, lead = [], 0.0, False, np.inf
        for index, (node, parent, depth) in enumerate(queue):
            outcomes = self.outcomes(node)
            label, choice = divmod(int(outcomes.argmax()), len(CHOICES))
            second, best = np.sort(outcomes, axis=None)[-2:]
            tree.append((label, parent))
            score += best
            lead = min(lead, best - second)
            for is_child, has_edge in zip((True, False), CHOICES[choice], strict=True):
                if has_edge and len(queue) < max_nodes and depth + is_child < max_depth:
                    successor = self.successor(node, label, choice, is_child)
                    queue.append((successor, index if is_child else parent, depth + is_child))
                else:
                    cut |= has_edge
        return tuple(tree), score, cut, lead

    def _encode(self):
        weights, columns, config = self.weights, self.sentence.columns, self.config
        if self.spec.pretrained:
            inputs = columns["vectors"] * weights["encoder/state_scale"]
        else:
            inputs = weights["encoder/word_vectors"][self.sentence.word]
        if self.spec.features:
            inputs = np.hstack([inputs, weights["encoder/feature_vectors"][columns["features"]].reshape(-1, 96)])
        states, summary = [], []
        for direction, order in [("forward", 1), ("backward", -1)][: 1 + config.bidirectional]:
            state = self._zeros(config.state_size // (1 + config.bidirectional))
            outputs = []
            for token in inputs[::order].astype(float):
                state = self._step(f"encoder/{direction}", config.encoder_cell, state, token)
                outputs.append(state[-1][0])
            states.append(outputs[::order])
            summary.append(outputs[-1])
        return np.hstack(states), np.hstack(summary)

    def _attention_scores(self, node, predictive):
        scores = self.memory @ self._dense("attention/to_query", predictive) / len(predictive) ** 0.5
        if self.config.spans and node.parent is not None and node.parent >= self.spec.labels:
            distance = np.arange(len(scores)) - (node.parent - self.spec.labels)
            scores += np.where(distance < 0, -1e9, self.weights["span_lengths"][distance.clip(0, 15)])
        if self.config.anchors:
            gates = 3 * self._dense("anchors/to_gates", predictive).reshape(2, 6)
            for own, label in zip(gates, (node.parent, node.previous), strict=True):
                anchor = np.zeros(len(scores)) if label is None else self._anchor(label)
                scores += np.correlate(np.pad(anchor, 2), own[:5]) + own[5] * (anchor.cumsum() - anchor)
        return scores

    def _anchor(self, label):
        query = self._dense("anchors/to_query", self.weights["label_vectors"][self._known(label)].astype(float))
        scores = self.memory @ query / len(query) ** 0.5
        if self.config.lexicon:
            scores += self.votes[:, self._known(label)]
        if self.config.copy:
            scores += 5 * (self.sentence.copy_labels == label)
        return np.exp(log_softmax(scores))

    def _step(self, scope, kind, state, inputs):
        new = []
        for layer, (output, memory) in enumerate(state):
            from_input = inputs @ self.weights[f"{scope}/input_{layer}"] + self.weights[f"{scope}/bias_{layer}"][0]
            from_output = output @ self.weights[f"{scope}/recurrent_{layer}"]
            if kind == "gru":
                reset, update, _ = np.split(sigmoid(from_input + from_output), 3)
                candidate = np.tanh(np.split(from_input, 3)[2] + reset * np.split(from_output, 3)[2])
                inputs = (1 - update) * candidate + update * output
            else:
                input_gate, forget_gate, candidate, output_gate = np.split(from_input + from_output, 4)
                memory = sigmoid(forget_gate) * memory + sigmoid(input_gate) * np.tanh(candidate)
                inputs = sigmoid(output_gate) * np.tanh(memory)
            new.append((inputs, memory))
        return new

    def _dense(self, scope, inputs):
        return inputs @ self.weights[f"{scope}/kernel"] + self.weights.get(f"{scope}/bias", 0)

    def _known(self, label):
        return label if label < self.spec.labels else 0

    def _zeros(self, size):
        return [(np.zeros(size), np.zeros(size))] * self.config.layers
