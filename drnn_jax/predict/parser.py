"""A trained sentence-to-tree model, which takes Python strings and returns Python trees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from drnn_jax.data.batching import padded_length
from drnn_jax.data.inspection import Inspection
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.engines.jax.export import export_for_all_platforms
from drnn_jax.engines.jax.export_inputs import export_inputs, sentences_from_inputs
from drnn_jax.engines.jax.export_outputs import from_outputs, to_outputs
from drnn_jax.engines.jax.teacher_forcing import inspections, node_scores
from drnn_jax.engines.jax.tree_search import (
    FEW_SENTENCES,
    MANY_SENTENCES,
    check_search_size,
    default_node_limit,
    search_all,
    search_batch,
)
from drnn_jax.errors import InputError
from drnn_jax.formats.prefix import PrefixFormat
from drnn_jax.formats.sources import read_source, source_format_for
from drnn_jax.hardware import Tuning
from drnn_jax.nn.decoder.constraint import Constraint, Rescore, StaticConstraint, as_constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.model import TreeModel
from drnn_jax.options import check_type, from_saved, override
from drnn_jax.predict.codec import Pair, TreeCodec
from drnn_jax.predict.counts import Sentence
from drnn_jax.predict.coverage import Coverage
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.predict.predictions import NodeScore, Prediction
from drnn_jax.predict.ranking import Ranking, ranked_predictions
from drnn_jax.predict.streams import check_warm_up, windows
from drnn_jax.schema.automaton import Automaton
from drnn_jax.store.folder import Description, save_model
from drnn_jax.store.weights import LARGE_MODEL_BYTES, size_in_bytes

FAMILY = "trees"


@dataclass(frozen=True, repr=False)
class Parser:
    """A trained model that maps sentences to trees, on every device. `train_parser` and `load` return one.

    Several threads may call it at once.

    Attributes:
        codec: The vocabularies.
        params: The parameters of `module`.
        largest_nodes: The size of the largest training tree, from which the default node limit follows.
        format: The notation in which the command line writes this model's trees.
        coverage: The model that reranks a beam, if there is one.
        typical_nodes: A size that nearly all the training trees keep within.
        column: The column of a table that the training sentences came from.
        grammar: The grammar that every search follows, if the model was trained with one.
        source_format: For a model whose inputs are trees, the notation of those that are given as text.

    Example:
        >>> from drnn_jax import load
        >>> parser = load("model")
        >>> parser.predict(["call Ada"])[0].labels
        ('call', 'Ada')
    """

    codec: TreeCodec
    params: PyTree
    largest_nodes: int
    format: str = "brackets"
    coverage: Coverage | None = None
    typical_nodes: int = 0
    column: str | int | None = None
    grammar: Automaton | None = None
    source_format: Any = None

    @cached_property
    def module(self) -> TreeModel:
        """The Flax module, for use as pure functions."""
        return self.codec.model()

    def predict(self, sentences: Iterable[Sentence], **options: Any) -> list[Tree | None]:
        """Find the best tree for each sentence.

        Args:
            sentences: Strings, or lists of words.
            **options: As for `search`.

        Returns:
            A tree for each sentence. It is None for an empty sentence, where the constraint allows no tree, and where
            the default node limit stopped the tree before it was finished.

        Example:
            >>> from drnn_jax import load
            >>> load("model").predict(["", "call Ada"]) == [None, Tree.node("call", "Ada")]
            True
        """
        found = list(self.search(sentences, **options))
        constraint = as_constraint(options.pop("constraint", None), options.pop("rescore", None))
        grammar = options.pop("grammar", None)
        ranking = self.ranking(Search(**options), bool(constraint), grammar)
        return [ranking.answer(ranked) for ranked in found]

    def search(
        self,
        sentences: Iterable[Sentence],
        *,
        rescore: Rescore | None = None,
        constraint: Constraint | None = None,
        grammar: Automaton | None = None,
        **options: Any,
    ) -> Iterator[list[Prediction]]:
        """Find each sentence's best trees, lazily and in constant memory.

        Args:
            sentences: Strings, or lists of words.
            rescore: `rescore(site, label)` is added to that label's log-probability. `Site.tree` tells it nothing
                here, because sentences are batched by length.
            constraint: A constraint with state, in place of `rescore`.
            grammar: Only trees that this accepts are written. The model's own grammar holds too, if it has one.
            **options: `beam`, `n_best`, `rerank`, `samples`, `temperature`, `seed`, `max_depth`, `max_nodes` and
                `length_reward`, as on the command line.

        Returns:
            A list for each sentence, sorted by `ranking_score`. It is empty for an empty sentence, and where the
            constraint allows no tree.

        Example:
            >>> from drnn_jax import load
            >>> (best,) = next(load("model").search(["call Ada"]))
            >>> best.tree.labels, best.score < 0
            (('call', 'Ada'), True)
        """
        if isinstance(sentences, str):
            raise TypeError("give a list of sentences, not one string")
        constraint = as_constraint(constraint, rescore)
        yield from chain.from_iterable(self.search_windows(windows(sentences), constraint, grammar, **options))

    def search_windows(
        self,
        sentence_lists: Iterable[Sequence[Sentence]],
        constraint: Constraint | None = None,
        grammar: Automaton | None = None,
        **options: Any,
    ) -> Iterator[list[list[Prediction]]]:
        """Like `search`, but answer each list of sentences before reading the next."""
        (search,) = override(options, Search())
        ranking = self.ranking(search, bool(constraint), grammar)
        n_best = search.n_best
        search = replace(search, n_best=search.beam if ranking.reranks else n_best, rerank=None)
        params = self._device_params
        settings: dict[str, Any] = {
            "typical_nodes": self.typical_nodes,
            "largest_nodes": self.largest_nodes,
            "constraint": constraint and StaticConstraint(constraint),
            "grammar": self._compile(grammar),
            "first_record": 0,
        }
        for sentences in sentence_lists:
            words = [self.codec.normalise(self.read(sentence)) for sentence in sentences]
            found = [list[Prediction]() for _ in words]
            arrays = self.codec.sentence_arrays(words, params)
            for indices, by_rank in search_all(self.module, params, arrays, search, **settings):
                batch = [words[index] for index in indices.tolist()]
                rows = ranked_predictions(self.codec, self.coverage, ranking, by_rank, batch)
                for index, ranked in zip(indices.tolist(), rows, strict=True):
                    found[index] = ranked[:n_best]
            settings["first_record"] += len(words)
            yield found

    def warm_up(self, length: int = 64, sentences: int = 1, **options: Any) -> None:
        """Compile the searches that later calls will need, so that no request waits for the compiler.

        Args:
            length: The most words that a sentence will have.
            sentences: The most sentences that one call will have.
            **options: The options that the calls will have, as for `search`.

        Example:
            >>> from drnn_jax import load
            >>> load("model").warm_up(length=20)
        """
        check_warm_up(length, sentences)
        counts = [count for count in (1, FEW_SENTENCES + 1, MANY_SENTENCES + 1) if count <= sentences]

        def sentence(words: int) -> Sentence:
            return Tree.node(*"a" * words) if self.codec.config.reads_trees else ["a"] * words

        for words in sorted({padded_length(own) for own in range(1, length + 1)}):
            for count in counts:
                # Sentences of up to 64 words share the shape of the longest among them.
                self.predict([sentence(words)] + [sentence(words if words > 64 else 1)] * (count - 1), **options)

    def likelihood(self, pairs: Sequence[Pair]) -> list[list[NodeScore]]:
        """Score known trees, node by node.

        Args:
            pairs: Sentences with their trees.

        Returns:
            For each tree, the terms whose sum is its log-probability. They come in the order that the decoder writes:
            breadth-first, with the children of `unordered` labels sorted, and with stop tokens or brackets where the
            topology has them. Each term's `node` is its index in the given tree.

        Example:
            >>> from drnn_jax import load
            >>> (terms,) = load("model").likelihood([("call Ada", Tree.node("call", "Ada"))])
            >>> [(term.node, term.label) for term in terms]
            [(0, 'call'), (1, 'Ada')]
        """
        return node_scores(self.codec, self.params, [(self.read(sentence), tree) for sentence, tree in pairs])

    def inspect(self, pairs: Sequence[Pair], alternatives: int = 3) -> list[Inspection]:
        """Look inside the model at each node of some trees, which may be its own predictions or any others.

        Args:
            pairs: Sentences with their trees.
            alternatives: How many other labels to give for each node.

        Returns:
            For each tree, its nodes' attention and likeliest labels. The probabilities ignore any grammar.

        Example:
            >>> from drnn_jax import load
            >>> (look,) = load("model").inspect([("call Ada", Tree.node("call", "Ada"))])
            >>> look.attention.shape, look.tree.labels
            ((2, 2), ('call', 'Ada'))
        """
        check_type("alternatives", alternatives, int)
        if alternatives < 0:
            raise InputError(f"`alternatives` is {alternatives}. It must be at least 0.")
        pairs = [(self.read(sentence), tree) for sentence, tree in pairs]
        return inspections(self.codec, self.params, pairs, alternatives)

    def export(self, *, sentences: int = 32, length: int = 64, **options: Any) -> bytes:
        """Serialise the search and the parameters with `jax.export`, for CPU, CUDA and TPU.

        Args:
            sentences: How many sentences one call takes.
            length: How many words each sentence may have.
            **options: As for `search`, but without `n_best`.

        Returns:
            Bytes for `jax.export.deserialize`. The function takes the arrays that `export_inputs` makes, and returns
            a dictionary of arrays, from which `export_answers` makes the answers of `predict`.

        Example:
            >>> from drnn_jax import load
            >>> jax.export.deserialize(bytearray(load("model").export(sentences=1, length=4))).platforms
            ('cpu', 'cuda', 'tpu')
        """
        constraint = as_constraint(options.pop("constraint", None), options.pop("rescore", None))
        automaton = options.pop("grammar", None)
        grammar = self._compile(automaton)
        (search,) = override(options, Search())
        ranking = self.ranking(search, bool(constraint), automaton)
        check_type("sentences", sentences, int)
        check_type("length", length, int)
        if min(sentences, length) < 1 or search.n_best > 1:
            raise InputError("an export gives one tree for each sentence. Give sizes of at least 1, and no `n_best`.")
        largest_nodes = max(self.largest_nodes, grammar.smallest_tree if grammar else 0)
        max_nodes = search.max_nodes or default_node_limit(largest_nodes, length)
        check_search_size(self.module, search, sentences, length, max_nodes)
        examples = export_inputs(self.codec, [], sentences, length)

        def exported(tuning: Tuning, *arrays: Array) -> dict[str, Any]:
            packed = sentences_from_inputs(self.codec, self.params, dict(zip(examples, arrays, strict=True)))
            module, inputs = self.module.clone(tuning=tuning), (packed, np.arange(sentences))
            whole_beam = replace(search, n_best=search.beam)
            by_rank = search_batch(module, whole_beam, constraint, max_nodes, self.params, inputs, grammar)
            return to_outputs(by_rank, ranking)

        return export_for_all_platforms(exported, *examples.values())

    def export_inputs(self, texts: Sequence[Sentence], *, sentences: int = 32, length: int = 64) -> list[np.ndarray]:
        """Make the arguments of an exported search.

        Args:
            texts: Strings, or lists of words.
            sentences: As for `export`.
            length: As for `export`.

        Returns:
            The arrays, in the order in which the export takes them.

        Example:
            >>> from drnn_jax import load
            >>> [array.shape for array in load("model").export_inputs(["call Ada"], sentences=1, length=4)]
            [(1, 4), (1, 4)]
        """
        return list(export_inputs(self.codec, list(map(self.read, texts)), sentences, length).values())

    def export_answers(self, texts: Sequence[Sentence], results: Mapping[str, ArrayLike]) -> list[Tree | None]:
        """Turn the results of an exported search into trees. A beam is reranked as `predict` reranks it.

        Args:
            texts: The sentences that were given to `export_inputs`.
            results: The dictionary of arrays that the export returned for them.

        Returns:
            What `predict` returns under the options of the export.

        Example:
            >>> from drnn_jax import load
            >>> parser, sizes = load("model"), {"sentences": 1, "length": 4}
            >>> search = jax.export.deserialize(bytearray(parser.export(**sizes)))
            >>> results = search.call(*parser.export_inputs(["call Ada"], **sizes))
            >>> parser.export_answers(["call Ada"], results)[0].labels
            ('call', 'Ada')
        """
        _, ranking = from_outputs(results, len(texts))
        return [ranking.answer(ranked) for ranked in self.export_predictions(texts, results)]

    def export_predictions(self, texts: Sequence[Sentence], results: Mapping[str, ArrayLike]) -> list[list[Prediction]]:
        """Like `export_answers`, but give each sentence's whole beam, as `search` does."""
        if isinstance(texts, str):
            raise TypeError("give a list of sentences, not one string")
        by_rank, ranking = from_outputs(results, len(texts))
        words = [self.codec.normalise(self.read(text)) for text in texts]
        # An export searches every row, also that of an empty sentence.
        rows = np.flatnonzero([len(own) for own in words])
        by_rank = jax.tree.map(lambda column: column[rows], by_rank)
        batch = [words[row] for row in rows]
        ranked = iter(ranked_predictions(self.codec, self.coverage, ranking, by_rank, batch))
        return [next(ranked) if own else [] for own in words]

    def save(self, folder: str | PathLike[str]) -> None:
        """Write this model to a folder, which `load` and the command line open.

        Args:
            folder: A new or empty folder.

        Example:
            >>> from drnn_jax import load
            >>> load("model").save("copy")
            >>> load("copy").codec.labels.entries
            ('call', 'and')
        """
        check_can_be_saved(self.codec.config)
        save_model(folder, self.describe(), self.params)

    def describe(self) -> Description:
        """Return what a model folder needs in order to make this parser again, apart from the parameters."""
        front_end = self.codec.front_end
        entries = {
            "family": FAMILY,
            "format": self.format,
            "largest": self.largest_nodes,
            "usual": self.typical_nodes,
            "column": self.column,
            "coverage": self.coverage
            and {field.name: getattr(self.coverage, field.name) for field in fields(self.coverage)},
            "config": asdict(self.codec.config),
            "vocabularies": self.codec.to_json(),
            "arities": getattr(self.format, "arities", None),
            "grammar": self.grammar and self.grammar.to_json(),
            "source_format": self.source_format,
            "pretrained": front_end and front_end.to_json(),
        }
        return Description(entries, front_end.files if front_end else None)

    @classmethod
    def from_saved(cls, description: dict[str, Any], params: PyTree, folder: Path) -> "Parser":
        """Undo `describe`."""
        front_end = FrontEnd.from_saved(description.get("pretrained"), folder)
        format: Any = PrefixFormat(description["arities"]) if description.get("arities") else description["format"]
        return cls(
            TreeCodec.from_json(from_saved(TreeConfig, description["config"]), description["vocabularies"], front_end),
            params,
            largest_nodes=description["largest"],
            format=format,
            coverage=description["coverage"] and Coverage(**description["coverage"]),
            typical_nodes=description["usual"],
            column=description.get("column"),
            grammar=Automaton.from_json(description["grammar"]) if description.get("grammar") else None,
            source_format=description.get("source_format") and source_format_for(format, description["source_format"]),
        )

    def ranking(self, search: Search, has_constraint: bool, grammar: Automaton | None) -> Ranking:
        """Return how the trees of a search are ranked. `grammar` is the one that it has besides the model's own."""
        has_limit = bool(search.max_depth or search.max_nodes)
        # A tree that the user has limited or constrained is not meant to cover its sentence, unless they say so.
        is_wanted = not (has_constraint or grammar or has_limit) if search.rerank is None else search.rerank
        has_reranker = bool(self.coverage or self.codec.config.tag_reranking)
        return Ranking(has_reranker and is_wanted and search.beam > 1, has_limit, bool(grammar or self.grammar))

    def read(self, source: Sentence) -> Sentence:
        """Return an input as the codec takes it. That differs only for the text of a source tree."""
        return read_source(source, self.source_format) if self.source_format else source

    @cached_property
    def _own_grammar(self) -> Grammar | None:
        return jax.device_put(Grammar.compile(self.grammar, self.codec.labels)) if self.grammar else None

    @cached_property
    def _device_params(self) -> PyTree:
        """The parameters on a device, so that a request does not copy them. Only a large model keeps such a copy."""
        return jax.device_put(self.params) if size_in_bytes(self.params) > LARGE_MODEL_BYTES else self.params

    def _compile(self, grammar: Automaton | None) -> Grammar | None:
        """Return the grammar of the trees that both the model's own grammar and this one allow."""
        if grammar is None:
            return self._own_grammar
        if not isinstance(grammar, Automaton):
            raise InputError("`grammar` must be an Automaton. The parser compiles it for its own labels.")
        return Grammar.compile(self.grammar & grammar if self.grammar else grammar, self.codec.labels)


def check_can_be_saved(config: TreeConfig) -> None:
    """Refuse a config that names a class, which JSON cannot hold."""
    if not all(isinstance(part, str) for part in (config.cell, config.encoder_cell, config.encoder)):
        raise InputError(
            "a model folder cannot name a cell or an encoder of your own. Train without one, or call `fit`."
        )
