"""The Stanford Sentiment Treebank as trees of words, and a Tree-LSTM that gives each node a sentiment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import drnn_jax as drnn

CLASSES = 5
PHRASE = "<phrase>"
_UNKNOWN = 0


class Treebank(NamedTuple):
    """Trees whose leaves are lower-case words and whose other nodes are all `PHRASE`, with each node's sentiment."""

    trees: list[drnn.Tree]
    sentiments: list[list[int]]
    vectors: list[np.ndarray] | None = None  # for each tree, a row for each node; only the leaves' rows are read

    def node_values(self) -> dict[str, Any]:
        """Return what a batch holds beside its trees."""
        return {"sentiment": self.sentiments} | ({} if self.vectors is None else {"vectors": self.vectors})

    def with_leaf_states(self, encoder: drnn.Pretrained) -> "Treebank":
        """Give each leaf the state of its word in the whole sentence, from the last third of the encoder's layers."""
        leaves = [[node for node, enters in tree.walk() if enters and node not in tree.parents] for tree in self.trees]
        sentences = [[tree.labels[node] for node in own] for tree, own in zip(self.trees, leaves, strict=True)]
        states = encoder.word_states(sentences, layers=range(-max(encoder.architecture.layers // 3, 1), 0))
        vectors = [np.zeros((len(tree), states.shape[1]), np.float16) for tree in self.trees]
        for own, nodes, rows in zip(vectors, leaves, np.split(states, np.cumsum([*map(len, leaves)])), strict=False):
            own[nodes] = rows
        return self._replace(vectors=vectors)


def read_treebank(path: Path) -> Treebank:
    """Read trees such as `(3 (2 It) (4 shines))`. A word takes the place of the sentiment above it."""
    treebank = Treebank([], [])
    for record in drnn.read_trees(path, "brackets"):
        tree = record.tree
        if tree is None:
            continue
        children = tree.children()
        # Removing leaves keeps the other nodes breadth-first, so the new tree has them in this order.
        kept = {node: index for index, node in enumerate(node for node, own in enumerate(children) if own)}
        if not kept or any(tree.labels[node] not in map(str, range(CLASSES)) for node in kept):
            raise drnn.InputError("a phrase has no sentiment from 0 to 4. Is this the treebank?", path, record.line)
        words = [" ".join(tree.labels[child] for child in children[node] if child not in kept) for node in kept]
        parents = [kept.get(tree.parents[node], drnn.NO_PARENT) for node in kept]
        treebank.trees.append(drnn.Tree([word.lower() or PHRASE for word in words], parents))
        treebank.sentiments.append([int(tree.labels[node]) for node in kept])
    return treebank


def generated_treebank(count: int, words: int | None = None) -> Treebank:
    """Return random binary trees over a vocabulary like SST's, with this many words or with as many as SST's have."""
    rng = np.random.default_rng(0)
    trees = []
    for length in [words] * count if words else 1 + rng.gamma(4, 4.6, count).astype(int):
        spans = [length]
        parents = [-1]
        for node, span in enumerate(spans):
            if span > 1:
                cut = rng.integers(1, span)
                spans += [cut, span - cut]
                parents += [node, node]
        names = (16_000 ** rng.random(len(spans))).astype(int)
        trees.append(
            drnn.Tree([PHRASE if span > 1 else str(name) for span, name in zip(spans, names, strict=True)], parents)
        )
    return Treebank(trees, [rng.integers(CLASSES, size=len(tree)).tolist() for tree in trees])


class Classifier(nn.Module):
    """A linear layer on each node's state. A batch's `values` hold the `sentiment`, and perhaps `vectors` to read."""

    encoder: drnn.TreeEncoder
    root_weight: float = 1.0  # how many other nodes a root counts for in the loss
    word_dropout: float = 0.0  # how often a word becomes the unknown word in training

    @nn.compact
    def __call__(self, forest: drnn.Forest, values: Mapping[str, Any]) -> jax.Array:
        """Return each node's logits."""
        return nn.Dense(CLASSES, name="output")(self.encoder(forest, values.get("vectors")).memory)

    @nn.nowrap
    def loss(self, params: Any, batch: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the cross-entropy summed over all nodes, and the number of trees."""
        _, forest, values = batch
        if self.word_dropout:
            key, own = jax.random.split(key)
            is_hidden = jax.random.bernoulli(own, self.word_dropout, forest.label.shape)
            forest = forest.replace(label=jnp.where(is_hidden, _UNKNOWN, forest.label))
        logits: Any = self.apply(params, forest, values, rngs={"dropout": key})
        terms = jax.nn.log_softmax(logits.astype(jnp.float32)) * jax.nn.one_hot(values["sentiment"], CLASSES)
        is_root = (forest.tree >= 0) & (forest.depth == 0)
        return -jnp.sum(terms.sum(1) * jnp.where(is_root, self.root_weight, forest.tree >= 0)), is_root.sum()

    @nn.nowrap
    def predict(self, params: Any, forest: drnn.Forest, values: Mapping[str, Any]) -> jax.Array:
        """Return each node's likeliest sentiment."""
        return jnp.argmax(self.apply(params, forest, values), axis=1)  # type: ignore[arg-type]
