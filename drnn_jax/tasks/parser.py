"""A trained sentence-to-tree model, ready for Python strings and trees."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.decoder.codec import Pair, Sentence, TreeCodec
from drnn_jax.decoder.config import Search, TreeConfig
from drnn_jax.decoder.encoder import row_sentences
from drnn_jax.decoder.model import Ensemble, TreeModel
from drnn_jax.decoder.search.coverage import Coverage
from drnn_jax.decoder.search.expansion import Decoded, Rescore
from drnn_jax.decoder.topology import OPEN, STOP
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning
from drnn_jax.options import override
from drnn_jax.tasks.export import export_for_all_platforms
from drnn_jax.tasks.tree_batches import plan_batches
from drnn_jax.tasks.tree_search import default_node_limit, search_all, search_batch
from drnn_jax.training.devices import SEARCH_WINDOW, DataParallel
from drnn_jax.trees.forest import NO_TREE
from drnn_jax.trees.tree import NO_PARENT, Tree

FAMILY = "trees"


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


@dataclass(frozen=True, repr=False)
class Parser:
    """Maps sentences to trees on every device. `module`, `params` and `codec` are there for pure use."""

    codec: TreeCodec
    params: PyTree
    largest: int  # nodes in the largest training tree, from which the default node limit follows
    format: str = "brackets"  # the notation that the command line writes
    coverage: Coverage | None = None
    usual: int = 0  # nodes that nearly all training trees keep within
    column: str | int | None = None  # the column of a table that the training sentences came from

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

        The options are `beam`, `n_best`, `rerank`, `samples`, `temperature`, `seed`, `max_depth` and `max_nodes`, as
        on the command line. With `rescore` or a limit, nothing is reranked. `Site.tree` tells `rescore` nothing
        here, because sentences are batched by length.
        """
        if isinstance(sentences, str):
            raise TypeError("give a list of sentences, not one string")
        (search,) = override(options, Search())
        # A tree that the user has limited or steered is not meant to cover its sentence.
        steered = rescore or search.max_depth or search.max_nodes
        wanted, reranked = search.n_best, self.coverage and search.rerank and search.beam > 1 and not steered
        search = replace(search, n_best=search.beam) if reranked else search
        sentences, done = iter(sentences), 0
        while chunk := [self.codec.spelled(sentence) for sentence in islice(sentences, SEARCH_WINDOW)]:
            examples = self.codec.examples((words, None) for words in chunk)
            found = [list[Prediction]() for _ in chunk]
            context: dict[str, Any] = {"usual": self.usual, "largest": self.largest, "rescore": rescore, "first": done}
            for indices, ranked in search_all(self.module, self.params, examples, search, **context):
                batch = [chunk[index] for index in indices]
                by_rank = [self._predictions(decoded, batch) for decoded in ranked]
                for index, *best in zip(indices, *by_rank, strict=True):
                    found[index] = list(filter(None, best))
            for words, best in zip(chunk, found, strict=True):
                yield sorted(best, key=partial(self._rank, words))[:wanted] if reranked else best
            done += len(chunk)

    def likelihood(self, pairs: Sequence[Pair]) -> list[list[NodeScore]]:
        """The terms of each tree's log-probability, which is their sum, in the order that the decoder writes.

        That is breadth-first, with stop tokens or brackets where the topology has them.
        """
        if not pairs:
            return []
        examples, scores = self.codec.examples(pairs), [list[NodeScore]() for _ in pairs]
        batches = plan_batches(examples, size=64, epochs=1, seed=0, tile=None)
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
        if min(sentences, length) < 1 or search.n_best > 1:
            raise InputError("an export gives one tree for each sentence. Give sizes of at least 1, and no n_best.")
        max_nodes = search.max_nodes or default_node_limit(self.largest, length)

        def exported(tuning: Tuning, words: Array, spelling: Array) -> dict[str, Any]:
            inputs = row_sentences(words, spelling), np.arange(sentences)
            found = search_batch(self.module.clone(tuning=tuning), search, None, max_nodes, self.params, inputs)[0]
            forest = found.forest
            label, parent, left, tree = (
                rows.reshape(sentences, -1) for rows in (forest.label, forest.parent, forest.left, forest.tree)
            )
            parent = jnp.where(parent == NO_PARENT, NO_PARENT, parent % max_nodes)
            nodes = {"label": label, "parent": parent, "left": left, "size": (tree != NO_TREE).sum(1)}
            return nodes | {"score": found.score, "cut": found.cut}

        rows = jax.ShapeDtypeStruct((sentences, length), np.int32)
        return export_for_all_platforms(exported, rows, rows)

    def describe(self) -> dict[str, Any]:
        """What a model folder needs to make this parser again, besides the parameters."""
        own: dict[str, Any] = {"family": FAMILY, "format": self.format, "largest": self.largest, "usual": self.usual}
        own["column"] = self.column
        own["coverage"] = vars(self.coverage) if self.coverage else None
        return own | {"config": asdict(self.codec.config), "vocabularies": self.codec.to_json()}

    @classmethod
    def from_saved(cls, description: dict[str, Any], params: PyTree) -> "Parser":
        codec = TreeCodec.from_json(TreeConfig(**description["config"]), description["vocabularies"])
        coverage = description["coverage"] and Coverage(**description["coverage"])
        return cls(
            codec,
            params,
            description["largest"],
            description["format"],
            coverage,
            description["usual"],
            description.get("column"),
        )

    def _predictions(self, decoded: Decoded, sentences: Sequence[Sentence]) -> list[Prediction | None]:
        fields = decoded.score.tolist(), decoded.cut.tolist(), decoded.blocked.tolist()
        found = zip(self.codec.unpack(decoded.forest, sentences), *fields, strict=False)
        return [Prediction(tree, *rest) if tree else None for tree, *rest in found]

    def _rank(self, words: Sequence[str], found: Prediction) -> tuple[bool, float]:
        config = self.codec.config
        covered = self.coverage.score(words, found.tree) if self.coverage else 0
        smoothed_away = -math.log(1 - config.smoothing) * len(found.tree)  # which would favour small trees
        return found.cut, -(found.score + smoothed_away + config.coverage * covered)


_MARKS: dict[str | int, str] = {STOP: "<stop>", OPEN: "<open>"}


@lru_cache(maxsize=8)
def _scorer(module: Any) -> Callable[[PyTree, Iterable[Any]], Iterator[Any]]:
    def score(params: PyTree, batch: Any) -> tuple[Array, Array]:
        terms = module.apply(params, *batch)
        return terms.label, terms.topology

    return DataParallel(score)
