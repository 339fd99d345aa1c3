"""A trained sentence-to-tree model, which takes Python strings and returns Python trees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from drnn_jax.data.inspection import Inspection
from drnn_jax.data.numbered import NumberedSentences, NumberedTrees
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.engines.interface import Params, TreeQuery
from drnn_jax.engines.native.engine import why_not_native
from drnn_jax.errors import InputError
from drnn_jax.formats.prefix import PrefixFormat
from drnn_jax.formats.sources import read_source, source_format_for
from drnn_jax.options import check_type, from_saved, override
from drnn_jax.predict import exports
from drnn_jax.predict.codec import Pair, TreeCodec
from drnn_jax.predict.counts import Sentence
from drnn_jax.predict.coverage import Coverage
from drnn_jax.predict.engines import EngineName, TreeEngines
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.predict.grammars import Grammars
from drnn_jax.predict.known_trees import inspection, node_scores
from drnn_jax.predict.numbering import number_pairs, number_sentences
from drnn_jax.predict.predictions import NodeScore, Prediction
from drnn_jax.predict.ranking import Ranking, ranked_predictions
from drnn_jax.predict.streams import check_warm_up, windows, with_first_records
from drnn_jax.schema.automaton import Automaton
from drnn_jax.store.folder import Description, save_model

if TYPE_CHECKING:
    from drnn_jax.nn.decoder.constraint import Constraint, Rescore
    from drnn_jax.nn.decoder.model import TreeModel

FAMILY = "trees"
_GREEDY = Search()
_PLAIN_TYPES = {bool, int, float, type(None)}


class SearchPlan(NamedTuple):
    """The options of a call, once they have been checked."""

    query: TreeQuery  # what the engine is asked
    ranking: Ranking  # what becomes of its trees
    n_best: int  # how many of those the caller gets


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
        is_narrowed: Whether `grammar` is that of a JSON model's narrowed schema.
        engine: The engine of every search, as for `load`. By default each search gets the faster one.

    Example:
        >>> from drnn_jax import load
        >>> parser = load("model")
        >>> parser.predict(["call Ada"])[0].labels
        ('call', 'Ada')
    """

    codec: TreeCodec
    params: Params
    largest_nodes: int
    format: str = "brackets"
    coverage: Coverage | None = None
    typical_nodes: int = 0
    column: str | int | None = None
    grammar: Automaton | None = None
    source_format: Any = None
    is_narrowed: bool = False
    engine: EngineName | None = None

    @property
    def module(self) -> "TreeModel":
        """The Flax module, for use as pure functions."""
        return self._engines.jax.module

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
        plan = self.plan(**options)
        return [
            plan.ranking.answer(ranked)
            for window, first_record in with_first_records(windows(sentences))
            for ranked in self.run(plan, window, first_record)
        ]

    def search(
        self,
        sentences: Iterable[Sentence],
        *,
        rescore: "Rescore | None" = None,
        constraint: "Constraint | None" = None,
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
        options |= {"rescore": rescore, "constraint": constraint, "grammar": grammar}
        return chain.from_iterable(self.search_windows(windows(sentences), **options))

    def search_windows(
        self, sentence_lists: Iterable[Sequence[Sentence]], **options: Any
    ) -> Iterator[list[list[Prediction]]]:
        """Like `search`, but answer each list of sentences before reading the next."""
        plan = self.plan(**options)
        return (self.run(plan, window, first_record) for window, first_record in with_first_records(sentence_lists))

    def plan(
        self,
        rescore: "Rescore | None" = None,
        constraint: "Constraint | None" = None,
        grammar: Automaton | None = None,
        **options: Any,
    ) -> SearchPlan:
        """Check the options of `search`, and work out what they ask of an engine."""
        if rescore is not None:
            from drnn_jax.nn.decoder.constraint import as_constraint

            constraint = as_constraint(constraint, rescore)
        is_plain = _PLAIN_TYPES.issuperset(map(type, options.values()))
        search = _remembered_search(**options) if is_plain else override(options, _GREEDY)[0]
        ranking = self.ranking(search, bool(constraint), grammar)
        n_best = search.n_best
        if ranking.reranks and n_best < search.beam:
            search = replace(search, n_best=search.beam)
        query = TreeQuery(search, self.largest_nodes, self.typical_nodes, self._grammars.tables(grammar), constraint)
        return SearchPlan(query, ranking, n_best)

    def run(self, plan: SearchPlan, sentences: Sequence[Sentence], first_record: int = 0) -> list[list[Prediction]]:
        """Take one list of sentences down to an engine, and its trees back up. Every search comes through here."""
        words = self._words(sentences)
        numbered = number_sentences(self.codec, words, self.params)
        query = replace(plan.query, first_record=first_record) if first_record else plan.query
        found = self._engines.for_search(query, len(words)).search(numbered, query)
        ranked = ranked_predictions(self.codec, self.coverage, plan.ranking, found, words)
        return [predictions[: plan.n_best] for predictions in ranked]

    def warm_up(self, length: int = 64, sentences: int = 1, **options: Any) -> None:
        """Prepare the searches that later calls will need, so that no request waits for loading or compiling.

        Args:
            length: The most words that a sentence will have.
            sentences: The most sentences that one call will have.
            **options: The options that the calls will have, as for `search`.

        Example:
            >>> from drnn_jax import load
            >>> load("model").warm_up(length=20)
        """
        check_warm_up(length, sentences)
        plan = self.plan(**options)
        reads_trees = self.codec.config.reads_trees
        for count in sorted({1, sentences}):  # Small calls and large ones may go to different engines.
            engine = self._engines.for_search(plan.query, count)
            for lengths in self._engines.warm_up_calls(engine, length, count):
                inputs = [Tree.node(*"a" * words) if reads_trees else ["a"] * words for words in lengths]
                engine.search(number_sentences(self.codec, self._words(inputs), self.params), plan.query)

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
        pairs = list(pairs)
        by_tree = self._engines.jax.likelihood(*self._number(pairs))
        return [node_scores(self.codec, tree, terms) for (_, tree), terms in zip(pairs, by_tree, strict=True)]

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
        pairs = list(pairs)
        by_tree = self._engines.jax.inspect(*self._number(pairs), alternatives)
        words = self._words([sentence for sentence, _ in pairs])
        trees = [tree for _, tree in pairs]
        return list(map(partial(inspection, self.codec), words, trees, by_tree))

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
            >>> import jax
            >>> from drnn_jax import load
            >>> jax.export.deserialize(bytearray(load("model").export(sentences=1, length=4))).platforms
            ('cpu', 'cuda', 'tpu')
        """
        if self.is_narrowed:
            raise InputError(
                "under a narrowed schema, this search would replace a forbidden value by another. "
                "Call `export` on the JSON model itself, and read the results with its `export_answers`."
            )
        return self.export_plan(self.plan(**options), sentences, length)

    def export_plan(
        self, plan: SearchPlan, sentences: int, length: int, offers_first_tree: bool = True, **marks: int
    ) -> bytes:
        """Like `export`. The results also hold the `marks`, and may lack the arrays of the first tree alone."""
        check_type("sentences", sentences, int)
        check_type("length", length, int)
        if min(sentences, length) < 1 or plan.n_best > 1:
            raise InputError("an export gives one tree for each sentence. Give sizes of at least 1, and no `n_best`.")
        search = plan.query.search
        whole_beam = replace(plan.query, search=replace(search, n_best=search.beam))
        inputs = exports.make_inputs(self.codec, [], sentences, length)
        constants = plan.ranking._asdict() | marks
        name_results = partial(exports.name_results, constants=constants, offers_first_tree=offers_first_tree)
        transformer = self.codec.front_end.all_weights(self.params) if self.codec.front_end else None
        return self._engines.jax.export(whole_beam, inputs, name_results, transformer)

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
        return list(exports.make_inputs(self.codec, self._words(texts), sentences, length).values())

    def export_answers(self, texts: Sequence[Sentence], results: Mapping[str, ArrayLike]) -> list[Tree | None]:
        """Turn the results of an exported search into trees. A beam is reranked as `predict` reranks it.

        Args:
            texts: The sentences that were given to `export_inputs`.
            results: The dictionary of arrays that the export returned for them.

        Returns:
            What `predict` returns under the options of the export.

        Example:
            >>> import jax
            >>> from drnn_jax import load
            >>> parser = load("model")
            >>> sizes = {"sentences": 1, "length": 4}
            >>> search = jax.export.deserialize(bytearray(parser.export(**sizes)))
            >>> results = search.call(*parser.export_inputs(["call Ada"], **sizes))
            >>> parser.export_answers(["call Ada"], results)[0].labels
            ('call', 'Ada')
        """
        ranked, ranking = self.export_predictions(texts, results)
        return [ranking.answer(predictions) for predictions in ranked]

    def export_predictions(
        self, texts: Sequence[Sentence], results: Mapping[str, ArrayLike]
    ) -> tuple[list[list[Prediction]], Ranking]:
        """Return each sentence's whole beam from the results of an export, and how the export's options rank it."""
        words = self._words(texts)
        found, ranking = exports.read_results(results, np.array([len(sentence) for sentence in words], int))
        return list(ranked_predictions(self.codec, self.coverage, ranking, found, words)), ranking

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
    def from_saved(
        cls, description: dict[str, Any], params: Params, folder: Path, engine: EngineName | None
    ) -> "Parser":
        """Undo `describe`. An engine that cannot run this model is refused."""
        front_end = FrontEnd.from_saved(description.get("pretrained"), folder)
        format: Any = PrefixFormat(description["arities"]) if description.get("arities") else description["format"]
        config = from_saved(TreeConfig, description["config"])
        codec = TreeCodec.from_json(config, description["vocabularies"], front_end)
        reason = why_not_native(codec.spec) if engine == "native" else None
        if reason:
            raise InputError(reason, folder)
        return cls(
            codec,
            params,
            largest_nodes=description["largest"],
            format=format,
            coverage=description["coverage"] and Coverage(**description["coverage"]),
            typical_nodes=description["usual"],
            column=description.get("column"),
            grammar=Automaton.from_json(description["grammar"]) if description.get("grammar") else None,
            source_format=description.get("source_format") and source_format_for(format, description["source_format"]),
            engine=engine,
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

    def _words(self, sentences: Sequence[Sentence]) -> list[Sequence[str]]:
        if isinstance(sentences, str):
            raise TypeError("give a list of sentences, not one string")
        return [self.codec.normalise(self.read(sentence)) for sentence in sentences]

    def _number(self, pairs: Sequence[Pair]) -> tuple[NumberedSentences, NumberedTrees]:
        return number_pairs(self.codec, ((self.read(sentence), tree) for sentence, tree in pairs), self.params)

    @cached_property
    def _engines(self) -> TreeEngines:
        return TreeEngines(self.codec.spec, self.params, self.engine)

    @cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self.grammar, self.codec.labels)


@lru_cache(maxsize=64, typed=True)
def _remembered_search(**options: Any) -> Search:
    """Check a set of options once. That takes a twentieth of a single request's time."""
    return override(options, _GREEDY)[0]


def check_can_be_saved(config: TreeConfig) -> None:
    """Refuse a config that names a class, which JSON cannot hold."""
    if not all(isinstance(part, str) for part in (config.cell, config.encoder_cell, config.encoder)):
        raise InputError(
            "a model folder cannot name a cell or an encoder of your own. Train without one, or call `fit`."
        )
