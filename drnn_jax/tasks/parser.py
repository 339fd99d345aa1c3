"""A trained sentence-to-tree model, ready for Python strings and trees."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.arrays import round_up
from drnn_jax.decoder.beam import beam
from drnn_jax.decoder.codec import Pair, Sentence, TreeCodec, words_of
from drnn_jax.decoder.config import Search, TreeConfig
from drnn_jax.decoder.encoder import Sentences, row_sentences
from drnn_jax.decoder.examples import Examples
from drnn_jax.decoder.growth import Decoded, Rescore
from drnn_jax.decoder.model import Ensemble, TreeModel
from drnn_jax.decoder.wavefront import greedy, sample
from drnn_jax.options import override
from drnn_jax.training.batches import Batches
from drnn_jax.training.devices import Spread, on_accelerator
from drnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)

FAMILY = "trees"
_CHUNK = 4096  # records held at once, so that a stream of any length takes constant memory
_SHORTEST = 32  # sentences up to this length share one compiled shape


class Prediction(NamedTuple):
    """A tree that a search found. The other fields are as in `Decoded`."""

    tree: Tree
    score: float
    cut: bool
    blocked: bool


class NodeScore(NamedTuple):
    """The log-probabilities of one node's label and of its topology bits."""

    label: str
    of_label: float
    of_topology: float


def default_tile() -> int:
    return 512 if on_accelerator() else 32


@dataclass(frozen=True, repr=False)
class Parser:
    """Maps sentences to trees on every device. `module`, `params` and `codec` are there for pure use."""

    codec: TreeCodec
    params: PyTree
    largest: int  # nodes in the largest training tree, from which the default node limit follows
    format: str = "brackets"  # the notation that the command line writes

    @property
    def module(self) -> TreeModel | Ensemble:
        return self.codec.model()

    def predict(self, sentences: Iterable[Sentence], **options: Any) -> list[Tree | None]:
        """The best tree for each sentence, and None for an empty one. The options are those of `search`."""
        return [found[0].tree if found else None for found in self.search(sentences, **options)]

    def search(
        self, sentences: Iterable[Sentence], *, rescore: Rescore | None = None, **options: Any
    ) -> Iterator[list[Prediction]]:
        """Each sentence's trees, best first, as a stream.

        The options are `beam`, `n_best`, `samples`, `temperature`, `seed`, `max_depth` and `max_nodes`, as on the
        command line. `Site.tree` tells `rescore` nothing here, because sentences are batched by length.
        """
        if isinstance(sentences, str):
            raise TypeError("give a list of sentences, not one string")
        (search,) = override(options, Search())
        sentences, done = iter(sentences), 0
        while chunk := [words_of(sentence) for sentence in islice(sentences, _CHUNK)]:
            yield from self._search_chunk(chunk, done, search, rescore)
            done += len(chunk)

    def likelihood(self, pairs: Sequence[Pair]) -> list[list[NodeScore]]:
        """The terms of each tree's log-probability, which is their sum, in the order that the decoder writes.

        That is breadth-first, with stop tokens or brackets where the topology has them.
        """
        examples, scores = self.codec.examples(pairs), [list[NodeScore]() for _ in pairs]
        batches = plan_batches(examples, size=64, epochs=1, seed=0, tile=default_tile())
        for indices, (_, packed) in zip(batches.plan(0), batches.packed(), strict=True):
            terms = zip(*(row.tolist() for row in next(_scorer(self.module)(self.params, packed))), strict=True)
            for index in indices:
                labels = self.codec.unfold(pairs[index][1]).labels
                scores[index] = [NodeScore(_MARKS.get(label, str(label)), *next(terms)) for label in labels]
        return scores

    def export(self, *, sentences: int = 32, length: int = 64, **options: Any) -> bytes:
        """The search, with these parameters, serialised by `jax.export` for CPU, CUDA and TPU.

        It takes `words` and `spelling`, both int32 of shape `[sentences, length]`, and gives a dictionary of arrays.
        """
        (search,) = override(options, Search())
        max_nodes = self._node_limit(search, length)

        def exported(words: Array, spelling: Array) -> dict[str, Array]:
            inputs = row_sentences(words, spelling), np.arange(sentences)
            found = _search(self.module, search, None, max_nodes, self.params, inputs)[0]
            forest = jax.tree.map(lambda rows: rows.reshape(sentences, max_nodes), _nodes(found))
            real = forest["tree"] >= 0
            parent = jax.numpy.maximum(forest["parent"] - max_nodes * np.arange(sentences)[:, None], -1)
            nodes = {"label": forest["label"], "parent": parent, "left": forest["left"]}
            return nodes | {"size": real.sum(1), "score": found.score, "cut": found.cut}

        rows = jax.ShapeDtypeStruct((sentences, length), np.int32)
        return bytes(jax.export.export(jax.jit(exported), platforms=("cpu", "cuda", "tpu"))(rows, rows).serialize())

    def describe(self) -> dict[str, Any]:
        """What a model folder needs to make this parser again, besides the parameters."""
        own = {"family": FAMILY, "format": self.format, "largest": self.largest}
        return own | {"config": asdict(self.codec.config), "vocabularies": self.codec.to_json()}

    @classmethod
    def from_saved(cls, description: dict[str, Any], params: PyTree) -> "Parser":
        codec = TreeCodec.from_json(TreeConfig(**description["config"]), description["vocabularies"])
        return cls(codec, params, description["largest"], description["format"])

    def _node_limit(self, search: Search, length: int) -> int:
        return search.max_nodes or 2 * max(self.largest, length)

    def _search_chunk(
        self, chunk: list[Sequence[str]], first: int, search: Search, rescore: Rescore | None
    ) -> list[list[Prediction]]:
        examples, found = self.codec.examples((words, None) for words in chunk), [list[Prediction]() for _ in chunk]
        classes = np.array([round_up(len(words), _SHORTEST) if words else 0 for words in chunk])
        for length in np.unique(classes[classes > 0]).tolist():
            max_nodes, tile = self._node_limit(search, length), default_tile()
            # Enough sentences to fill the tiles, but few enough that the nodes' states stay small.
            room = max(min(tile * 4 // search.beam, tile * 1024 // (max_nodes * search.beam)), 1)
            capacity = {"examples": room, "words": max(room * length * 3 // 8, length), "length": length}
            groups = list(_fill(np.flatnonzero(classes == length), examples.lengths, capacity))
            batches = (
                (examples.pack_sentences(group, tile=tile, **capacity), np.resize(first + group, room).astype(np.int32))
                for group in groups
            )
            results = _searcher(self.module, search, rescore, max_nodes)(self.params, batches)
            for group, ranked in zip(groups, results, strict=True):
                for decoded in ranked:
                    trees = self.codec.unpack(decoded.forest, [chunk[index] for index in group])
                    flags = decoded.score.tolist(), decoded.cut.tolist(), decoded.blocked.tolist()
                    for index, tree, *rest in zip(group, trees, *flags, strict=False):
                        found[index] += [Prediction(tree, *rest)] if tree else []
        return found


_MARKS: dict[str | int, str] = {1: "<stop>", 2: "<open>"}


def _nodes(found: Decoded) -> dict[str, Any]:
    return {name: getattr(found.forest, name) for name in ("label", "parent", "left", "tree")}


def plan_batches(examples: Examples, *, size: int, epochs: int, seed: int, tile: int | None) -> Batches:
    """Batches of one shape, but for far longer sentences and far larger trees, which get shapes of their own."""
    usual_length = max(3 * np.quantile(examples.lengths, 0.9), _SHORTEST) if len(examples.sizes) else 1
    usual_nodes = max(size, 16) * np.quantile(examples.sizes, 0.9) / 2 if len(examples.sizes) else 1
    excess = np.maximum(np.maximum(examples.lengths / usual_length, examples.sizes / usual_nodes), 1)
    return Batches(
        partial(examples.pack, tile=tile),
        totals=examples.totals,
        longest=examples.longest,
        bucket=np.ceil(np.log2(excess) / 2),
        size=size,
        epochs=epochs,
        seed=seed,
        unit="trees",
    )


def _fill(indices: np.ndarray, lengths: np.ndarray, capacity: dict[str, int]) -> Iterator[np.ndarray]:
    """Batches of sentences of like length, which finish at about the same time."""
    indices = indices[np.argsort(lengths[indices], kind="stable")]
    while len(indices):
        fits = np.searchsorted(np.cumsum(lengths[indices[: capacity["examples"]]]), capacity["words"], "right")
        yield indices[:fits]
        indices = indices[fits:]


def _search(
    module: TreeModel | Ensemble,
    search: Search,
    rescore: Rescore | None,
    max_nodes: int,
    params: PyTree,
    inputs: tuple[Sentences, Any],
) -> list[Decoded]:
    sentences, record = inputs
    stepper = module.stepper(params, sentences)
    limits: dict[str, Any] = {"max_nodes": max_nodes, "max_depth": search.max_depth, "rescore": rescore}
    if search.beam > 1:
        return beam(stepper, search.beam, n_best=search.n_best, **limits)
    if not search.samples:
        return [greedy(stepper, tile=default_tile(), **limits)]
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(search.seed), record)
    return [sample(stepper, keys, temperature=search.temperature, best_of=search.samples, tile=default_tile(), **limits)]


@lru_cache(maxsize=32)
def _searcher(*settings: Any) -> Spread:
    return Spread(partial(_search, *settings))


@lru_cache(maxsize=8)
def _scorer(module: Any) -> Callable[[PyTree, Iterable[Any]], Iterator[Any]]:
    def score(params: PyTree, batch: Any) -> tuple[Array, Array]:
        terms = module.apply(params, *batch)
        return terms.label, terms.topology

    return Spread(score)
