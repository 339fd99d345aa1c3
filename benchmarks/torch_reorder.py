"""GRU-RM in PyTorch, from the same weights, for one sentence or for a batch of sentences of equal length.

Either way it has no padding, and training scores all steps at once and only the words that remain, and updates once a
batch with fused AdamW. Its search tabulates the pair features first, steps all hypotheses together, and masks the
emitted words. Features are looked up on the host, and everything else runs on the device of the weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.torch_runtime import TorchOptimizer, maybe_compiled
from drnn_jax.data.numbered import Words
from drnn_jax.predict.reorderer import Reorderer
from drnn_jax.training.config import Recipe

_DISTANCE_BINS = np.array([1, 2, 3, 4, 5, 10])


class TorchReorderer(nn.Module):
    """Positions count from 1 here, and 0 is the virtual root."""

    def __init__(self, reorderer: Reorderer, compiled: bool = False) -> None:
        super().__init__()
        self.compiled = compiled
        weights = reorderer.params["params"]
        module = reorderer.module
        self.tags = module.tags
        self.relations = module.relations
        self.dropout = module.config.dropout
        tables = [t for name in ("emitted_pair", "last_pair", "second_last_pair") for t in weights[name].values()]
        self.offsets = np.split(np.cumsum([0, *map(len, tables[:-1])]), [4, 8])
        self.words = _parameter(weights["words"]["table"])
        self.pairs = _parameter(np.concatenate(tables))
        self.theta = _parameter(weights["theta"])
        cell = weights["recurrent"]
        self.gru = nn.GRU(module.config.state_size, module.config.state_size, batch_first=True)
        self.gru.weight_ih_l0 = _parameter(cell["input_0"].T)
        self.gru.weight_hh_l0 = _parameter(cell["recurrent_0"].T)
        self.gru.bias_ih_l0 = _parameter(cell["bias_0"][0])
        self.gru.bias_hh_l0 = _parameter(0 * cell["bias_0"][0]).requires_grad_(False)

    def loss(self, words: Words, indices: np.ndarray, orders: np.ndarray) -> Tensor:
        """The summed negative log-likelihood of `orders`."""
        count, length = orders.shape
        emitted = np.pad(orders + 1, ((0, 0), (2, 0)))
        rows = words.start[indices, None] + emitted[:, 1:]  # in the order emitted, so that step t chooses among t:
        inputs, candidates = self._embed(words, rows)
        inputs = inputs[:, :-1] + self._pairs(0, words, indices, emitted[:, :-2], emitted[:, 1:-1])
        state = self.gru(inputs)[0] * self.theta
        step, later = np.triu_indices(length)
        logits = maybe_compiled(_score, self.compiled)(
            candidates.index_select(1, self._tensor(later + 1)),
            self._pairs(1, words, indices, emitted[:, step + 1], emitted[:, later + 2]),
            self._pairs(2, words, indices, emitted[:, step], emitted[:, later + 2]),
            state.index_select(1, self._tensor(step)),
        )
        square = logits.new_full((count, length * length), -torch.inf)
        square = square.index_copy(1, self._tensor(step * length + later), logits)
        return -square.view(count, length, length).log_softmax(-1).diagonal(dim1=1, dim2=2).sum()

    def beam(self, words: Words, indices: np.ndarray, width: int) -> list[list[int]]:
        """Return the best order that beam search finds for each sentence."""
        best = np.arange(len(indices)) * width
        order = []
        for lane, last in self.beam_history(words, indices, width).cpu().numpy()[::-1]:
            order.append(last[best] - 1)
            best = lane[best]
        return np.array(order[::-1]).T.tolist()

    @torch.inference_mode()
    def beam_history(self, words: Words, indices: np.ndarray, width: int) -> Tensor:
        """Return, for each step and hypothesis, the hypothesis that it extends and the word that it adds."""
        count = len(indices)
        size = int(words.length[indices[0]]) + 1
        inputs, candidates = self._embed(words, words.start[indices, None] + np.arange(size))
        source, target = np.indices((size, size)).reshape(2, 1, -1)
        read, near, far = (self._pairs(n, words, indices, source, target).view(count, size, size, -1) for n in range(3))
        read = (read + inputs[:, None]).flatten(0, 2)
        near = (near + candidates[:, None]).flatten(0, 1)
        far = far.flatten(0, 1)

        lanes = torch.arange(count * width, device=self.theta.device)
        first = lanes // width
        first_row = first * size
        first_lane = first * width
        last = second_last = torch.zeros_like(lanes)
        state = read.new_zeros(len(lanes), len(self.theta))
        used = read.new_zeros(len(lanes), size)
        used[:, 0] = -1e9
        total = torch.where(lanes % width == 0, 0, -1e9)
        history: list[Tensor] = []
        weights = self.gru.all_weights[0]
        for _ in range(size - 1):
            one = first_row + last
            two = first_row + second_last
            state = torch.gru_cell(read.index_select(0, two * size + last), state, *weights)
            logits = maybe_compiled(_score_all, self.compiled)(near, one, far, two, state * self.theta) + used
            total, found = logits.log_softmax(-1).add_(total[:, None]).view(count, -1).topk(width)
            total = total.view(-1)
            found = found.view(-1)
            lane = first_lane + found // size
            second_last = last.index_select(0, lane)
            last = found % size
            state = state.index_select(0, lane)
            used = used.index_select(0, lane).scatter_(1, last[:, None], -1e9)
            history += [lane, last]
        return torch.stack(history).view(size - 1, 2, -1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.theta.device, non_blocking=True)

    def _embed(self, words: Words, rows: np.ndarray) -> Sequence[Tensor]:
        features = self._tensor(words.features[rows.ravel()]).int()
        kept = functional.dropout(self.words.new_ones(features.shape), self.dropout) if self.training else None
        vectors = functional.embedding_bag(features, self.words, mode="sum", per_sample_weights=kept)
        return vectors.view(*rows.shape, -1).chunk(2, -1)

    def _pairs(self, role: int, words: Words, indices: np.ndarray, source: np.ndarray, target: np.ndarray) -> Tensor:
        a = words.start[indices, None] + source
        b = words.start[indices, None] + target
        above_a = words.head[a] + 1
        above_b = words.head[b] + 1
        kinship = np.where(above_b == source, 1, np.where(above_a == target, 2, 3 * (above_a == above_b)))
        distance = 6 + np.sign(target - source) * _DISTANCE_BINS.searchsorted(abs(target - source), "right")
        features = [kinship * 13 + distance, distance * self.tags + words.tag[b]]
        if role < 2:
            features += [distance * self.tags + words.tag[a], kinship * self.relations + words.relation[b]]
        rows = self._tensor(np.stack(features, -1) + self.offsets[role])
        if torch.is_grad_enabled():  # `embedding_bag` sorts the indices in its backward pass, which is slower
            return self.pairs.index_select(0, rows.flatten()).view(*rows.shape, -1).sum(-2)
        return functional.embedding_bag(rows.flatten(0, 1), self.pairs, mode="sum").view(*a.shape, -1)


class TorchTrainer:
    """The same update as ours: clipping, AdamW and a running average."""

    def __init__(self, reorderer: Reorderer, recipe: Recipe, device: str, compiled: bool = False) -> None:
        self.model = TorchReorderer(reorderer, compiled).to(device)
        self.optimizer = TorchOptimizer(self.model.parameters(), recipe)

    def step(self, words: Words, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """One update, from the gradients of a batch's parts: sentences of one length, and their orders."""
        count = sum(orders.size for _, orders in parts)
        for indices, orders in parts:
            (self.model.loss(words, indices, orders) / count).backward()
        self.optimizer.step()


def _score(candidate: Tensor, near: Tensor, far: Tensor, state: Tensor) -> Tensor:
    return (torch.tanh(candidate + near + far) * state).sum(-1)


def _score_all(near: Tensor, last: Tensor, far: Tensor, second_last: Tensor, state: Tensor) -> Tensor:
    hidden = near.index_select(0, last).add_(far.index_select(0, second_last)).tanh_()
    return torch.bmm(state[:, None], hidden.mT)[:, 0]


def _parameter(array: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.array(array)).contiguous())
