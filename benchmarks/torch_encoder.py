"""The sentiment classifier in PyTorch: a child-sum Tree-LSTM that runs node by node, or batched by level."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.torch_runtime import maybe_compiled
from drnn_jax import Forest


class Level(NamedTuple):
    """The nodes of one height. They are sorted by their parents' height, so each later level takes one slice."""

    size: int
    parent: Tensor  # for each of this level's children, its parent's place in the level
    takers: list[int]  # the level that takes each slice; 0 for the roots
    slices: list[int]  # the size of each slice


class Batch(NamedTuple):
    """A batch of trees whose nodes are sorted by height, with the leaves first."""

    words: Tensor
    sentiment: Tensor
    levels: list[Level]
    children: list[list[int]]
    roots: list[int]


def to_batch(forest: Forest, sentiment: np.ndarray, device: str) -> Batch:
    """Sort a packed forest's nodes into levels."""
    nodes = int(np.sum(forest.tree >= 0))
    parent = np.asarray(forest.parent[:nodes])
    depth = forest.depth[:nodes]
    height = np.zeros(nodes, int)
    for level in range(depth.max(), 0, -1):
        np.maximum.at(height, parent[depth == level], height[depth == level] + 1)
    taker = np.where(parent < 0, 0, height[parent])
    order = np.lexsort((taker, height))
    place = np.argsort(order)
    height = height[order]
    taker = taker[order]
    parent = np.where(parent < 0, -1, place[parent])[order]

    def tensor(values: Any) -> Tensor:
        return torch.as_tensor(np.asarray(values), dtype=torch.long, device=device)

    levels = []
    children = [list[int]() for _ in range(nodes + 1)]
    for level in range(height.max() + 1):
        takers, slices = np.unique(taker[height == level], return_counts=True)
        below = parent[taker == level] - np.sum(height < level)
        levels.append(Level(int(slices.sum()), tensor(below), takers.tolist(), slices.tolist()))
    for node in place.tolist():
        children[parent[node]].append(node)
    words = tensor(forest.label[order[: levels[0].size]])
    return Batch(words, tensor(sentiment[order]), levels, children[:-1], children[-1])


def _cell(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output gate, and what the node itself adds to its memory."""
    gates, candidate = logits.split(2 * logits.shape[1] // 3, dim=1)
    input_gate, output_gate = gates.sigmoid().chunk(2, dim=1)
    return output_gate, input_gate * candidate.tanh()


class TorchClassifier(nn.Module):
    """Takes its weights from a `Classifier` whose encoder is child-sum and reads only the leaves."""

    def __init__(self, params: Any, compiled: bool = False) -> None:
        super().__init__()
        encoder = params["params"]["encoder"]
        output = params["params"]["output"]
        self.compiled = compiled

        def copy(array: Any) -> nn.Parameter:
            return nn.Parameter(torch.tensor(np.asarray(array)))

        self.words, self.output, self.output_bias = map(
            copy, (encoder["label_vectors"], output["kernel"], output["bias"])
        )
        self.input, self.inner, self.bias, self.forget, self.forget_bias = (
            copy(encoder["cell"][name]) for name in ("input", "children", "bias", "forget_child", "forget_bias")
        )

    def by_level(self, batch: Batch) -> Tensor:
        """Return every node's state. No level reads or writes a table of all the nodes, so the gradient is linear."""
        waiting: list[list[tuple[Tensor, Tensor]]] = [[] for _ in batch.levels]
        outputs: list[Tensor] = []
        for level, pieces in zip(batch.levels, waiting, strict=True):
            if outputs:
                below, memories = (torch.cat(parts) for parts in zip(*pieces, strict=True))
                output, memory = maybe_compiled(_inner, self.compiled)(self, below, memories, level.parent, level.size)
            else:
                output, memory = maybe_compiled(_leaves, self.compiled)(self, batch.words)
            outputs.append(output)
            for taker, *piece in zip(level.takers, output.split(level.slices), memory.split(level.slices), strict=True):
                waiting[taker].append((piece[0], piece[1]))
        return torch.cat(outputs)

    def by_node(self, batch: Batch) -> Tensor:
        """Return every node's state, by recursion. The words are looked up at once, as their gradient is dense."""
        vectors = functional.embedding(batch.words, self.words).split(1)
        outputs: dict[int, Tensor] = {}

        def visit(node: int) -> tuple[Tensor, Tensor]:
            children = batch.children[node]
            if children:
                below, memories = (torch.cat(parts) for parts in zip(*map(visit, children), strict=True))
                gate, memory = _cell(torch.addmm(self.bias, below.sum(0, keepdim=True), self.inner))
                memory = memory + (torch.addmm(self.forget_bias, below, self.forget).sigmoid() * memories).sum(0)
            else:
                gate, memory = _cell(torch.addmm(self.bias, vectors[node], self.input))
            outputs[node] = gate * memory.tanh()
            return outputs[node], memory

        for root in batch.roots:
            visit(root)
        return torch.cat([outputs[node] for node in range(len(outputs))])

    def logits(self, batch: Batch, by_level: bool) -> Tensor:
        return torch.addmm(self.output_bias, self.by_level(batch) if by_level else self.by_node(batch), self.output)

    def loss(self, batch: Batch, by_level: bool) -> Tensor:
        """Return the cross-entropy summed over all nodes."""
        return functional.cross_entropy(self.logits(batch, by_level), batch.sentiment, reduction="sum")


def _leaves(model: TorchClassifier, words: Tensor) -> tuple[Tensor, Tensor]:
    gate, memory = _cell(torch.addmm(model.bias, functional.embedding(words, model.words), model.input))
    return gate * memory.tanh(), memory


def _inner(model: TorchClassifier, below: Tensor, memories: Tensor, parent: Tensor, size: int) -> tuple[Tensor, Tensor]:
    sums = below.new_zeros(size, below.shape[1]).index_add_(0, parent, below)
    gate, memory = _cell(torch.addmm(model.bias, sums, model.inner))
    memory.index_add_(0, parent, torch.addmm(model.forget_bias, below, model.forget).sigmoid_() * memories)
    return gate * memory.tanh(), memory
