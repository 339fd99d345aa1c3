"""The default and the paper's LSTM-DRNN in PyTorch, from our weights: node by node, and batched by level.

The batched form has what an expert would give it: packed sequences, inputs projected outside the loops,
all families of all levels stepped together, one step for each inner node, and attention in length buckets without
copies of the memory.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.torch_runtime import maybe_compiled
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.packing.sentences import Sentences

State = tuple[Tensor, Tensor]


class Text(NamedTuple):
    """Sentences, one to a row."""

    words: Tensor
    rare: Tensor
    copy_labels: Tensor
    lengths: Tensor  # on the CPU, where packing wants them


class Batch(NamedTuple):
    """Sentences and trees, with every index that the loops need worked out beforehand."""

    text: Text
    ranks: "Steps"
    levels: "Steps"
    buckets: list["Bucket"]
    tree: Tensor
    label: Tensor
    bits: Tensor
    is_root: Tensor
    parent: Tensor
    previous: Tensor
    by_bucket: Tensor  # the trees, bucket by bucket
    grid: Tensor  # the node at each place of the buckets' padded grids, flattened
    place: Tensor  # each node's place there


class Bucket(NamedTuple):
    """The padded shape of some trees of similar size, which attend to their sentences in one product."""

    trees: int
    nodes: int
    words: int


class Steps(NamedTuple):
    """The nodes that a recurrence steps, group by group."""

    nodes: Tensor
    sizes: list[int]
    sources: list[Tensor]  # each node's row in the group before
    read: Tensor  # for every node, the row of its state in the initial states followed by all the groups


class View(NamedTuple):
    """Some nodes' sentences: their products with queries, and the weighted sums of their states and lexicon rows."""

    copy_labels: Tensor  # a row for each node
    compare: Callable[[Tensor], Tensor]
    recall: Callable[[Tensor], Tensor]
    vote: Callable[[Tensor], Tensor]


def to_text(sentences: Sentences, device: str) -> Text:
    token = np.asarray(sentences.token)
    lengths = (token >= 0).sum(1)
    kept = np.s_[: np.count_nonzero(lengths), : lengths.max()]
    rows = sentences.word[token[kept]], sentences.rare[token[kept]], sentences.copy_labels[kept]
    words, rare, copy_labels = (torch.tensor(np.asarray(row), device=device) for row in rows)
    return Text(words.long(), rare, copy_labels.long(), torch.tensor(lengths[lengths > 0]))


def to_batch(sentences: Sentences, forest: Forest, device: str, growth: float = math.inf) -> Batch:
    """Convert a packed batch. Each length bucket holds trees and sentences `growth` times as large as the last."""

    def tensor(values: Any) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.long, device=device)

    def steps(stepped: np.ndarray, group: np.ndarray, needs: np.ndarray, start: np.ndarray) -> Steps:
        nodes = np.flatnonzero(stepped)[np.argsort(group[stepped], kind="stable")]
        sizes = np.bincount(group[nodes])
        row = np.zeros(count, int)
        row[nodes] = np.arange(len(nodes))
        in_group = row - np.append(np.cumsum(sizes) - sizes, 0)[np.minimum(group, len(sizes))]
        sources = tensor(np.where(needs < 0, start, in_group[needs])[nodes]).split(sizes.tolist())
        read = np.where(needs < 0, start, start.max() + 1 + row[needs])
        return Steps(tensor(nodes), sizes.tolist(), list(sources), tensor(read))

    count = np.count_nonzero(forest.tree >= 0)
    tree, label, parent, previous, bits, depth, rank = (
        np.asarray(getattr(forest, name))[:count]
        for name in ("tree", "label", "parent", "previous_sibling", "has_edge", "depth", "rank")
    )
    position = np.arange(count) - np.searchsorted(tree, tree)
    text = to_text(sentences, device)
    buckets, by_bucket = _length_buckets(np.bincount(tree), text.lengths.numpy(), growth)
    widths = np.repeat([bucket.nodes for bucket in buckets], [bucket.trees for bucket in buckets])
    place = (np.cumsum(widths) - widths)[np.argsort(by_bucket)][tree] + position
    grid = np.zeros(widths.sum(), int)
    grid[place] = np.arange(count)
    return Batch(
        text,
        steps(bits[:, 1], rank, previous, np.zeros(count, int)),
        steps(bits[:, 0], depth, parent, tree),
        buckets,
        *map(tensor, (tree, label, bits[:, :2], parent < 0, parent, previous, by_bucket, grid, place)),
    )


def _length_buckets(nodes: np.ndarray, words: np.ndarray, growth: float) -> tuple[list[Bucket], np.ndarray]:
    """Return the buckets of trees with these sizes, and the trees in the order of their buckets."""
    size = np.maximum(nodes / np.median(nodes), words / np.median(words))
    number = np.ceil(np.log(np.maximum(size, 1 / growth)) / math.log(growth))
    members = [np.flatnonzero(number == value) for value in np.unique(number)]
    return [Bucket(len(own), int(nodes[own].max()), int(words[own].max())) for own in members], np.concatenate(members)


def _lstm_step(output: Tensor, memory: Tensor, projected: Tensor, weights: Tensor) -> State:
    write, keep, candidate, show = torch.addmm(projected, output, weights).chunk(4, 1)
    memory = torch.addcmul(keep.sigmoid() * memory, write.sigmoid(), candidate.tanh())
    return show.sigmoid() * memory.tanh(), memory


class TorchDRNN(nn.Module):
    def __init__(self, config: TreeConfig, params: Any, compiled: bool = False) -> None:
        super().__init__()
        self.config = config
        self.compiled = compiled
        flat = flatten_dict(jax.device_get(params)["params"], sep="_")
        given = {name.removeprefix("decoder_"): torch.tensor(value) for name, value in flat.items()}
        size = config.state_size // (1 + config.bidirectional)
        self.encoder = nn.LSTM(config.word_size, size, batch_first=True, bidirectional=config.bidirectional)
        for name, suffix in [("forward", ""), ("backward", "_reverse")][: 1 + config.bidirectional]:
            for ours, theirs in [("input", "weight_ih"), ("recurrent", "weight_hh"), ("bias", "bias_ih")]:
                getattr(self.encoder, f"{theirs}_l0{suffix}").data.copy_(
                    given.pop(f"encoder_{name}_{ours}_0").T.squeeze()
                )
            getattr(self.encoder, f"bias_hh_l0{suffix}").requires_grad_(False).zero_()
        self.weights = nn.ParameterDict(given)

    def loss_by_level(self, batch: Batch) -> Tensor:
        memory, summary, words = self._encode(batch.text)

        view = self._bucketed(batch, memory, words)

        def recur(cell: str, steps: Steps, inputs: Tensor, start: Tensor) -> Tensor:
            state = (start, start)
            outputs = [start]
            projected = self._project(cell, inputs.index_select(0, steps.nodes)).split(steps.sizes)
            for rows, sources in zip(projected, steps.sources, strict=True):
                state = self._step(cell, (state[0].index_select(0, sources), state[1].index_select(0, sources)), rows)
                outputs.append(state[0])
            return torch.cat(outputs).index_select(0, steps.read)

        inputs = self._inputs(view, batch.label)
        fraternal = recur("fraternal_0", batch.ranks, inputs, torch.zeros_like(summary[:1]))
        ancestral = recur("ancestral", batch.levels, self._to_children(inputs, fraternal), summary)
        return self._loss(view, ancestral, fraternal, batch.label, batch.bits, batch.is_root)

    def loss_by_node(self, batch: Batch, tree: int) -> Tensor:
        length = batch.text.lengths[tree : tree + 1]
        text = Text(*(rows[tree : tree + 1, : length[0]] for rows in batch.text[:3]), length)  # type: ignore[call-arg]
        memory, summary, words = self._encode(text)
        products = (partial(torch.mm, mat2=matrix[0]) for matrix in (memory.mT, memory, self._lexicon(words)))
        view = View(text.copy_labels, *products)
        zeros = (torch.zeros_like(summary),) * 2
        to_children = {-1: (summary, summary)}
        to_sibling = {-1: zeros}
        losses = []
        nodes = (batch.tree == tree).nonzero().ravel()
        # One transfer brings the tree's structure to the host, so that a GPU is not asked about every node.
        structure = torch.column_stack([nodes, batch.parent[nodes], batch.previous[nodes], batch.bits[nodes]])
        for node, parent, previous, has_child, has_sibling in structure.tolist():
            label, bits, is_root = (x[node, None] for x in (batch.label, batch.bits, batch.is_root))
            ancestral = to_children[parent]
            fraternal = to_sibling[previous]
            losses.append(self._loss(view, ancestral[0], fraternal[0], label, bits, is_root))
            inputs = self._inputs(view, label) if has_child or has_sibling else label
            if has_child:
                projected = self._project("ancestral", self._to_children(inputs, fraternal[0]))
                to_children[node] = self._step("ancestral", ancestral, projected)
            if has_sibling:
                to_sibling[node] = self._step("fraternal_0", fraternal, self._project("fraternal_0", inputs))
        return torch.stack(losses).sum()

    @torch.inference_mode()
    def greedy(self, text: Text, max_nodes: int) -> tuple[Tensor, ...]:
        """Return the tree, the label and the parent of every node. A level is written one sibling rank at a time."""
        memory, summary, words = self._encode(text)
        tree = torch.arange(len(summary), device=summary.device)
        level = [tree, torch.full_like(tree, -1), summary, summary]
        size = tree * 0
        made: list[Any] = []
        count = 0
        while len(level[0]):
            tree, parent, *ancestral = level
            parents = []
            fraternal: Any = (torch.zeros_like(ancestral[0]),) * 2
            while len(tree):
                view = self._scattered(memory, words, text.copy_labels, tree)
                label, child, sibling = self._choose(view, ancestral[0], fraternal[0], is_root=not made)
                made.append((tree, label, parent))
                room = size.index_add_(0, tree, torch.ones_like(tree))[tree] < max_nodes
                inputs = self._inputs(view, label)
                inner = (child & room).nonzero()[:, 0]
                elder = (sibling & room).nonzero()[:, 0]
                inherited = tree, *ancestral, self._to_children(inputs, fraternal[0])
                parents.append([count + inner, *(x[inner] for x in inherited)])
                count += len(tree)
                tree, parent, inputs, *states = (x[elder] for x in (tree, parent, inputs, *ancestral, *fraternal))
                ancestral = states[:2]
                fraternal = self._step("fraternal_0", (states[2], states[3]), self._project("fraternal_0", inputs))
            parent, tree, output, cell, inputs = map(torch.cat, zip(*parents, strict=True))
            level = [tree, parent, *self._step("ancestral", (output, cell), self._project("ancestral", inputs))]
        return tuple(torch.cat(column).cpu() for column in zip(*made, strict=True))

    def _bucketed(self, batch: Batch, memory: Tensor, words: Tensor) -> View:
        """Return the view of all the nodes of a batch. Each bucket is padded only to its own sizes."""
        buckets = batch.buckets
        longest = memory.shape[1]

        def split(sentences: Tensor) -> list[Tensor]:
            if len(buckets) == 1:
                return [sentences]
            parts = sentences.index_select(0, batch.by_bucket).split([bucket.trees for bucket in buckets])
            return [part[:, : bucket.words] for part, bucket in zip(parts, buckets, strict=True)]

        def times(matrices: list[Tensor], rows: Tensor, width: int | None = None) -> Tensor:
            parts = rows.index_select(0, batch.grid).split([bucket.trees * bucket.nodes for bucket in buckets])
            products = []
            for part, matrix in zip(parts, matrices, strict=True):
                product = (part.view(len(matrix), -1, rows.shape[1])[..., : matrix.shape[1]] @ matrix).flatten(0, 1)
                products.append(functional.pad(product, (0, width - product.shape[1])) if width else product)
            return (torch.cat(products) if products[1:] else products[0]).index_select(0, batch.place)

        memories = split(memory) if self.config.attention else []
        lexicons = [self._lexicon(part) for part in split(words)] if self.config.lexicon else []
        compare = partial(times, [part.mT for part in memories], width=longest)
        return View(batch.text.copy_labels[batch.tree], compare, partial(times, memories), partial(times, lexicons))

    def _scattered(self, memory: Tensor, words: Tensor, copy_labels: Tensor, tree: Tensor) -> View:
        """The view of nodes from any trees. Embedding bags sum the rows without copying them."""

        def bag(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
            return functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)

        length = memory.shape[1]
        positions = torch.arange(length, device=tree.device)
        return View(
            copy_labels[tree],
            lambda queries: (queries[:, None] @ memory.index_select(0, tree).mT)[:, 0],
            lambda weights: bag(memory.flatten(0, 1), tree[:, None] * length + positions, weights),
            lambda weights: bag(self.weights["readout_lexicon"], words[tree], weights),
        )

    def _lexicon(self, words: Tensor) -> Tensor:
        return functional.embedding(words, self.weights["readout_lexicon"]) if self.config.lexicon else words

    def _drop(self, rows: Tensor) -> Tensor:
        return functional.dropout(rows, self.config.dropout, self.training)

    def _dense(self, name: str, rows: Tensor) -> Tensor:
        kernel = self.weights[f"{name}_kernel"]
        bias = self.weights.get(f"{name}_bias")
        return rows @ kernel if bias is None else torch.addmm(bias, rows, kernel)

    def _project(self, cell: str, inputs: Tensor) -> Tensor:
        return torch.addmm(self.weights[f"{cell}_bias_0"], inputs, self.weights[f"{cell}_input_0"])

    def _step(self, cell: str, state: State, projected: Tensor) -> State:
        return maybe_compiled(_lstm_step, self.compiled)(*state, projected, self.weights[f"{cell}_recurrent_0"])

    def _encode(self, text: Text) -> tuple[Tensor, Tensor, Tensor]:
        words = text.words
        if self.training and self.config.word_dropout:
            words = words.masked_fill(text.rare & (torch.rand_like(words.float()) < self.config.word_dropout), 0)
        packed = nn.utils.rnn.pack_padded_sequence(words, text.lengths, batch_first=True, enforce_sorted=False)
        vectors = self._drop(functional.embedding(packed.data, self.weights["encoder_word_vectors"]))
        states, (last, _) = self.encoder(packed._replace(data=vectors))
        memory, _ = nn.utils.rnn.pad_packed_sequence(states._replace(data=self._drop(states.data)), batch_first=True)
        return memory.contiguous(), torch.cat(list(last), 1), words

    def _known(self, label: Tensor) -> Tensor:
        return label * (label < len(self.weights["label_vectors"]))

    def _inputs(self, view: View, label: Tensor) -> Tensor:
        vectors = self._drop(functional.embedding(self._known(label), self.weights["label_vectors"]))
        if not self.config.copy:
            return vectors
        meant = functional.normalize((view.copy_labels == label[:, None]).float(), p=1)
        return torch.cat([vectors, view.recall(meant)], 1)

    def _to_children(self, inputs: Tensor, fraternal: Tensor) -> Tensor:
        return torch.cat([inputs, fraternal], 1) if self.config.parent_context else inputs

    def _logits(self, view: View, ancestral: Tensor, fraternal: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's output, and its logits for the labels and then, with attention, the positions."""
        output = self._dense("to_predictive", self._drop(torch.cat([ancestral, fraternal], 1))).tanh()
        to_labels = self.weights["readout_to_labels"]
        bias = self.weights["readout_label_bias"]
        if not self.config.attention:
            return output, torch.addmm(bias, output, to_labels)
        query = self._dense("attention_to_query", output) / math.sqrt(output.shape[1])
        scores = view.compare(query)
        scores = scores.masked_fill(view.copy_labels < 0, -1e9)
        weights = scores.softmax(1)
        output = torch.cat([output, view.recall(weights)], 1)
        output = self._drop(self._dense("attention_to_output", output).tanh())
        votes = view.vote(weights)
        written = torch.addmm(bias + 3 * votes, output, to_labels)
        return output, torch.cat([written, scores + self._dense("readout_to_pointer", output)], 1)

    def _loss(
        self,
        view: View,
        ancestral: Tensor,
        fraternal: Tensor,
        label: Tensor,
        bits: Tensor,
        root: Tensor,
    ) -> Tensor:
        output, logits = self._logits(view, ancestral, fraternal)
        bit_logits = self._dense("readout_to_bits", output)
        known = self._known(label)
        bits = bits.float()
        if self.config.label_first:
            own = functional.embedding(known, self.weights["readout_label_to_bits"]).view(len(label), 2, -1)
            bit_logits = bit_logits + (own * output[:, None]).sum(-1) + self.weights["readout_label_bit_bias"][known]
            terms = logits.log_softmax(1)
            labels = len(self.weights["label_vectors"])
            written = terms.gather(1, known[:, None]).masked_fill((known != label)[:, None], -1e9)
            copied = terms[:, labels:].masked_fill(view.copy_labels != label[:, None], -1e9)
            possible = logits > -1e8
            uniform = (terms * possible).sum(1) / possible.sum(1)
            of_labels = -torch.lerp(torch.cat([written, copied], 1).logsumexp(1), uniform, self.config.smoothing).sum()
        else:
            shifted = torch.addmm(logits, bits, self.weights["readout_label_shifts"])
            of_labels = functional.cross_entropy(shifted, label, reduction="sum")
        counted = torch.stack([torch.ones_like(root), 1 - root], 1)
        return of_labels + functional.binary_cross_entropy_with_logits(bit_logits, bits, counted, reduction="sum")

    def _choose(self, view: View, ancestral: Tensor, fraternal: Tensor, is_root: bool) -> tuple[Tensor, ...]:
        """The best label and bits, jointly."""
        output, logits = self._logits(view, ancestral, fraternal)
        bit_logits = self._dense("readout_to_bits", output)[:, None]
        rows = torch.arange(len(output), device=output.device)
        if self.config.label_first:
            labels = len(self.weights["label_vectors"])
            share = logits.softmax(1)
            merged = functional.pad(share[:, :labels], (0, view.copy_labels.shape[1]))
            merged.scatter_add_(1, view.copy_labels.clamp(min=0), share[:, labels:])
            own = (output @ self.weights["readout_label_to_bits"].view(2 * labels, -1).T).view(len(output), -1, 2)
            bit_logits = bit_logits + own + self.weights["readout_label_bit_bias"]
        if is_root:
            bit_logits[..., 1] = -1e9
        if self.config.label_first:
            known = self._known(torch.arange(merged.shape[1], device=output.device))
            label = (merged * bit_logits.abs().sigmoid().prod(-1)[:, known]).argmax(1)
            return label, *(bit_logits[rows, known[label]] > 0).T
        choices = output.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
        best, label = (logits[:, None] + choices @ self.weights["readout_label_shifts"]).log_softmax(-1).max(-1)
        choice = (best + functional.logsigmoid(bit_logits * (2 * choices - 1)).sum(-1)).argmax(1)
        return label[rows, choice], *(choices[choice] > 0).T
