"""A trained model that answers raw text with JSON values, each of which satisfies a schema, or abstains."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, starmap
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.engines.interface import Params
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.json_values import read_json_file
from drnn_jax.options import check_type, plain_scalar
from drnn_jax.predict.answers import Answer, AnswerRules, Uncalibrated
from drnn_jax.predict.calibration import Calibration
from drnn_jax.predict.engines import EngineName
from drnn_jax.predict.listed_search import ListedSearch, Search
from drnn_jax.predict.parser import Parser, check_can_be_saved
from drnn_jax.predict.predictions import Prediction
from drnn_jax.predict.stand_ins import StandIns
from drnn_jax.predict.streams import windows, with_first_records
from drnn_jax.predict.value_lists import read_entries
from drnn_jax.schema.automaton import Automaton
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.dialects import read_schema, standard_schema
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import Layout
from drnn_jax.schema.privacy import with_private_values_withheld
from drnn_jax.schema.tables import compile_tables
from drnn_jax.store.folder import Description, save_model
from drnn_jax.store.weights import checksum

FAMILY = "json"
SCHEMA = "schema.json"
CALIBRATION = "calibration.json"
DEFAULT_BEAM = 5


@dataclass(frozen=True, repr=False)
class JsonParser:
    """A trained model that maps raw text to JSON values. `train_json` and `load` return one.

    Several threads may call it at once.

    Attributes:
        parser: The tree model underneath, whose grammar is the schema's.
        layout: The training schema, and how its values become trees.
        calibrations: What gives the confidence of a `"beam"` and of a `"greedy"` search. Empty without dev data.
        masks: The narrower schemas that `with_schema` gave, oldest first.
        values: The lists that `with_values` gave.

    Example:
        >>> from drnn_jax import load
        >>> load("calls").schema["$defs"]["dial"]["required"]
        ['action', 'name']
    """

    parser: Parser
    layout: Layout
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    masks: tuple[Schema, ...] = ()
    values: ListedSearch | None = None

    @property
    def schema(self) -> Any:
        """The JSON Schema that the answers follow. If the model was narrowed several times, this is the last."""
        return (self.layout.schema, *self.masks)[-1].document

    def predict(self, texts: Iterable[str], **options: Any) -> list[Any]:
        """Find the best value for each text.

        Args:
            texts: Requests, as they were typed.
            **options: As for `search`.

        Returns:
            A JSON value for each text, and None where the model abstains. `search` gives the reasons.

        Example:
            >>> from drnn_jax import load
            >>> load("calls").predict(["Please call Zoë!", ""])
            [{'action': 'dial', 'name': 'Zoë'}, None]
        """
        return [answer.target for answer in self.search(texts, **options)]

    def search(self, texts: Iterable[str], *, min_confidence: float | None = None, **options: Any) -> Iterator[Answer]:
        """Answer each text, lazily and in constant memory.

        Args:
            texts: Requests, as they were typed.
            min_confidence: Abstain where the confidence is lower than this.
            **options: As for `Parser.search`, but the default is a beam of 5, and there is no `max_depth`.

        Returns:
            An `Answer` for each text.

        Example:
            >>> from drnn_jax import load
            >>> (answer,) = load("calls").search(["Please call Zoë!"])
            >>> answer.offsets, 0 < answer.confidence < 1
            ({'/name': (12, 15)}, True)
        """
        if isinstance(texts, Mapping):  # Its keys would be answered.
            raise InputError('give a list of requests, and no dictionary. Of a record, give the "source".')
        return chain.from_iterable(self.search_windows(windows(texts), min_confidence, **options))

    def search_windows(
        self, text_lists: Iterable[Sequence[str]], min_confidence: float | None = None, **options: Any
    ) -> Iterator[list[Answer]]:
        """Like `search`, but answer each list of texts before reading the next."""
        plan = self.searcher.plan(**_search_options(options))
        calibration = self._calibration(plan.query.search.beam, min_confidence)
        rules = self.answer_rules(options.get("n_best", 1), allows_cut=plan.ranking.has_limit)

        def answers(texts: Sequence[str], first_record: int) -> list[Answer]:
            trees = self.searcher.run(plan, _checked_texts(texts), first_record)
            found = self._answers(rules, texts, trees, partial(self.searcher.run, plan))
            return [answer.calibrated(calibration, min_confidence) for answer in found]

        return starmap(answers, with_first_records(text_lists))

    def trees(self, texts: Iterable[str], **options: Any) -> list[list[Prediction]]:
        """Return the model's best trees for each text, of which nothing has been checked."""
        return list(self.searcher.search(texts, **_search_options(options)))

    def answer_rules(self, n_best: int = 1, allows_cut: bool = False) -> AnswerRules:
        """Return what turns this model's trees into its answers."""
        codec = self.parser.codec
        return AnswerRules(self.layout, self.masks, codec.words, n_best, allows_cut, codec.labels)

    def with_schema(self, schema: Any) -> "JsonParser":
        """Narrow the answers to a schema, with no retraining. They still satisfy every earlier schema too.

        A request whose value the schema forbids gets no answer.

        Args:
            schema: A JSON Schema, a list of tools or a Pydantic model. It is refused if it names a key or a value that
                the model cannot write.

        Returns:
            A model that shares this one's parameters.

        Example:
            >>> from drnn_jax import load
            >>> only_texts = load("calls").with_schema({"properties": {"action": {"const": "write"}}})
            >>> only_texts.predict(["Text Ada now", "Please call Zoë!"])
            [{'action': 'write', 'name': 'Ada'}, None]
        """
        return self.narrowed(read_schema(schema))

    def with_values(self, values: Mapping[str, Iterable[Any]] | str | PathLike[str]) -> "JsonParser":
        """Prefer an application's own names, and answer with their listed form, with no retraining.

        The lists are indexed here, once. They replace any earlier ones, and `save` does not keep them.

        Args:
            values: A list for each key, or the path of a JSON file of them. An item is a string, or a dictionary with
                any JSON as its `"value"` and a list of `"synonyms"`.

        Returns:
            A model that shares this one's parameters.

        Example:
            >>> from drnn_jax import load
            >>> contacts = {"name": ["Ada", {"value": "Zoë Lee", "synonyms": ["Zoë"]}]}
            >>> load("calls").with_values(contacts).predict(["Please call Zoë!"])
            [{'action': 'dial', 'name': 'Zoë Lee'}]
        """
        path = fspath(values) if isinstance(values, str | PathLike) else None
        with errors_at(path or "`values`", None):
            entries = read_entries(values if path is None else read_json_file(path))
            lists = ListedSearch.of(entries, self.layout, self.parser.codec, self._lists.stand_ins)
        lists.stand_ins.prepare()
        return replace(self, values=lists)

    def narrowed(self, mask: Schema) -> "JsonParser":
        """Like `with_schema`, for a schema that has been read."""
        automaton = compile_layout(self.layout, mask)
        if self.masks and self.parser.grammar:
            automaton &= self.parser.grammar
        cause = "no value that this model can write satisfies the schema"
        check_satisfiable(automaton, self.parser.codec.labels, cause)
        return replace(
            self, parser=replace(self.parser, grammar=automaton, is_narrowed=True), masks=(*self.masks, mask)
        )

    def warm_up(self, length: int = 64, sentences: int = 1, **options: Any) -> None:
        """Compile the searches that later calls will need, so that no request waits for the compiler.

        Args:
            length: The most tokens that a request will have.
            sentences: The most requests that one call will have.
            **options: The options of the search that the calls will have.

        Example:
            >>> from drnn_jax import load
            >>> load("calls").warm_up(length=20)
        """
        self.searcher.warm_up(length, sentences, **_search_options(options))
        if self._lists.index:
            self._lists.stand_ins.prepare()

    def export(self, *, sentences: int = 32, length: int = 64, **options: Any) -> bytes:
        """Serialise the search and the parameters with `jax.export`, for CPU, CUDA and TPU.

        The search finds what the model understood. Only `export_answers` checks that against the schema.

        Args:
            sentences: How many requests one call takes.
            length: How many tokens each request may have.
            **options: As for `search`, but without `n_best` and `min_confidence`.

        Returns:
            Bytes for `jax.export.deserialize`. The function takes the arrays that `export_inputs` makes.

        Example:
            >>> import jax
            >>> from drnn_jax import load
            >>> model = load("calls")
            >>> sizes = {"sentences": 1, "length": 4}
            >>> search = jax.export.deserialize(bytearray(model.export(**sizes)))
            >>> results = search.call(*model.export_inputs(["Please call Zoë!"], **sizes))
            >>> model.export_answers(["Please call Zoë!"], results)
            [{'action': 'dial', 'name': 'Zoë'}]
        """
        plan = self.searcher.plan(**_search_options(options))._replace(n_best=options.get("n_best", 1))
        # A narrowed model's first tree may be a value that it must not give, so nothing offers that as an answer.
        return self.searcher.export_plan(plan, sentences, length, not self.masks, schema=self._schema_mark)

    def export_inputs(self, texts: Sequence[str], *, sentences: int = 32, length: int = 64) -> list[np.ndarray]:
        """Make the arguments of an exported search.

        Args:
            texts: Requests, as they were typed.
            sentences: As for `export`.
            length: As for `export`.

        Returns:
            The arrays, in the order in which the export takes them.

        Example:
            >>> from drnn_jax import load
            >>> len(load("calls").export_inputs(["Please call Zoë!"]))
            4
        """
        return self.parser.export_inputs(_checked_texts(texts), sentences=sentences, length=length)

    def export_answers(
        self, texts: Sequence[str], results: Mapping[str, ArrayLike], *, min_confidence: float | None = None
    ) -> list[Any]:
        """Turn the results of an exported search into values, with all the checks that `predict` makes.

        Args:
            texts: The requests that were given to `export_inputs`.
            results: The dictionary of arrays that the export returned for them.
            min_confidence: As for `search`.

        Returns:
            What `predict` returns under the options of the export.

        Example:
            >>> from drnn_jax import load
            >>> load("calls").export_answers(["Please call Zoë!"], {})  # doctest: +IGNORE_EXCEPTION_DETAIL
            Traceback (most recent call last):
            InputError: these results were not exported for this model's schema.
        """
        if not np.array_equal(np.unique(results.get("schema", ())), [self._schema_mark]):
            raise InputError(
                "these results were not exported for this model's schema. "
                "Narrow the model as it was for the export, or export it again with its own `export`."
            )
        trees, ranking = self.parser.export_predictions(_checked_texts(texts), results)
        beam = np.shape(results["beam_size"])[1] if "beam_size" in results else 1
        calibration = self._calibration(beam, min_confidence)
        rules = self.answer_rules(allows_cut=ranking.has_limit)
        answers = self._answers(rules, texts, trees, partial(self.trees, beam=beam))
        return [found.calibrated(calibration, min_confidence).target for found in answers]

    def save(self, folder: str | PathLike[str]) -> None:
        """Write this model to a folder, which `load` and the command line open.

        Args:
            folder: A new or empty folder.

        Example:
            >>> from drnn_jax import load
            >>> load("calls").save("copy")
            >>> load("copy").schema == load("calls").schema
            True
        """
        check_can_be_saved(self.parser.codec.config)
        save_model(folder, self.describe(), self.parser.params)

    def describe(self) -> Description:
        """Return what a model folder needs in order to make this model again, apart from the parameters."""
        entries = replace(self.parser, grammar=None).describe()
        schema = json.dumps(self.schema, indent=2, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"
        files = {**entries.files, SCHEMA: schema}
        if self.calibrations:
            files[CALIBRATION] = self.calibration_file()
        earlier = [mask.document for mask in self.masks[:-1]] if self.masks else None
        return Description(entries | {"family": FAMILY, "layout": self.layout.to_json(), "narrowed": earlier}, files)

    def calibration_file(self) -> bytes:
        """Return the calibrations, with a checksum of the parameters for which they hold."""
        searches = {name: asdict(calibration) for name, calibration in self.calibrations.items()}
        return json.dumps({"parameters": checksum(self.parser.params), "searches": searches}).encode()

    @classmethod
    def from_saved(
        cls, description: dict[str, Any], params: Params, folder: Path, engine: EngineName | None
    ) -> "JsonParser":
        """Undo `describe`. A schema that the user has edited narrows the model."""
        layout = Layout.from_json(description["layout"])
        parser = replace(Parser.from_saved(description, params, folder, engine), grammar=compile_layout(layout))
        layout = with_private_values_withheld(layout, parser.codec.labels, parser.codec.tags)
        layout = replace(layout, language=parser.codec.language)
        model = cls(parser, layout, _read_calibrations(folder / CALIBRATION, params))
        for earlier in description.get("narrowed") or ():
            model = model.narrowed(standard_schema(earlier))
        path = folder / SCHEMA
        if description.get("narrowed") is not None and not path.exists():
            raise InputError("the file is missing, and the model was narrowed to it. Restore a copy.", path)
        schema = read_json_file(path) if path.exists() else layout.schema.document
        if schema == layout.schema.document:
            return model
        with errors_at(str(path), None):
            return model.with_schema(schema)

    @cached_property
    def searcher(self) -> Parser:
        """The tree model under a grammar that lets it show what it understood, even if that cannot be given."""
        return replace(self.parser, grammar=compile_layout(self.layout, numbers_anywhere=True), is_narrowed=False)

    @cached_property
    def _lists(self) -> ListedSearch:
        """The user's lists. Without any, it still has the members of an `enum` that training hardly saw."""
        return self.values or ListedSearch.of((), self.layout, self.parser.codec, StandIns(self.searcher))

    def _answers(
        self, rules: AnswerRules, texts: Sequence[str], trees: Sequence[Sequence[Prediction]], search: Search
    ) -> list[Uncalibrated]:
        readings = self._lists.read(texts, trees, search)
        return [rules.answer(text, *reading) for text, reading in zip(texts, readings, strict=True)]

    def _calibration(self, beam: int, min_confidence: float | None) -> Calibration | None:
        """Return what gives the confidence under a beam of this width, after checking the threshold."""
        if min_confidence is not None:
            check_type("min_confidence", plain_scalar(min_confidence), float)
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise InputError(f"`min_confidence` is {min_confidence}. It must be from 0 to 1.")
        if min_confidence is not None and not self.calibrations:
            raise InputError("`min_confidence` needs a confidence, which this model lacks. Train it with dev data.")
        return self.calibrations.get("beam" if beam > 1 else "greedy")

    @cached_property
    def _schema_mark(self) -> int:
        """A fingerprint of the schemas, so that no export is read as if it had been narrowed less. It fits an int32."""
        documents = [schema.document for schema in (self.layout.schema, *self.masks)]
        return zlib.crc32(json.dumps(documents, sort_keys=True).encode()) >> 1


def check_satisfiable(automaton: Automaton, labels: Vocabulary, cause: str) -> None:
    """Refuse a schema's automaton if it allows no finite tree."""
    try:
        compile_tables(automaton, labels)
    except InputError as error:
        if "no finite tree" not in error.message:
            raise InputError(error.message.replace("the grammar", "the schema")) from None
        raise InputError(f"{cause}. Look for keywords that conflict, or recursion that is required.") from None


def _search_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of the tree search, which keeps its whole beam, since rivals are evidence for confidence."""
    for name in ("grammar", "max_depth"):
        if name in options:
            raise InputError(f"`{name}` does not apply to JSON, which follows its schema. Leave it out.")
    n_best = options.get("n_best", 1)
    check_type("n_best", plain_scalar(n_best), int)
    beam = options.get("beam", 1 if options.get("samples") else max(DEFAULT_BEAM, n_best))
    check_type("beam", plain_scalar(beam), int)
    return {"rerank": True, **options, "beam": beam, "n_best": n_best if n_best < 1 else max(beam, n_best)}


def _checked_texts(texts: Sequence[str]) -> Sequence[str]:
    if not all(isinstance(text, str) for text in texts):
        raise InputError('each request must be a string. Of a record, give the "source".')
    return texts


def _read_calibrations(path: Path, params: Params) -> dict[str, Calibration]:
    if not path.exists():
        return {}
    saved = read_json_file(path)
    try:
        calibrations = {name: Calibration(**fields) for name, fields in saved["searches"].items()}
        # A run that went on after this file was written has other parameters.
        return calibrations if saved["parameters"] == checksum(params) else {}
    except (KeyError, TypeError, AttributeError):
        raise InputError("the file is damaged. Delete it, and repeat the training command.", path) from None
