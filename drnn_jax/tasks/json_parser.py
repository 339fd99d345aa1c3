"""A trained model that answers raw text with JSON values, each of which satisfies a schema."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import canonical, is_too_deep, read_json_file
from drnn_jax.formats.text import errors_at
from drnn_jax.grammar.tables import Grammar
from drnn_jax.structured.calibration import Calibration
from drnn_jax.structured.compiler import compile_layout
from drnn_jax.structured.layout import Layout
from drnn_jax.structured.schema import Schema
from drnn_jax.tasks.answers import Answer, confidence_features
from drnn_jax.tasks.parser import Parser, check_can_be_saved
from drnn_jax.tasks.predictions import Prediction
from drnn_jax.tasks.search_plan import windows, with_answers
from drnn_jax.text.raw import tokenize
from drnn_jax.training.checkpoints import checksum
from drnn_jax.training.folder import Description, save_model

log = logging.getLogger(__name__)

FAMILY, SCHEMA, CALIBRATION = "json", "schema.json", "calibration.json"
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

    Example:
        >>> from drnn_jax import load
        >>> load("calls").schema["$defs"]["dial"]["required"]
        ['action', 'name']
    """

    parser: Parser
    layout: Layout
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    masks: tuple[Schema, ...] = ()

    @property
    def schema(self) -> Any:
        """The JSON Schema that the answers follow. If the model was narrowed several times, this is the last."""
        return (self.layout.schema, *self.masks)[-1].document

    def predict(self, texts: Iterable[str], **options: Any) -> list[Any]:
        """Find the best value for each text. It warns if some break a keyword that the search cannot enforce.

        Args:
            texts: Requests, as they were typed.
            **options: As for `search`.

        Returns:
            A JSON value for each text, and None where the model abstains.

        Example:
            >>> from drnn_jax import load
            >>> load("calls").predict(["Please call Zoë!", ""])
            [{'action': 'dial', 'name': 'Zoë'}, None]
        """
        answers = list(self.search(texts, **options))
        if invalid := [index for index, answer in enumerate(answers) if answer.errors]:
            first = f"The first is answer {invalid[0]}, counted from 0: {answers[invalid[0]].errors[0]}"
            log.warning("Answers that break the schema: %d. %s. `search` gives each one's errors.", len(invalid), first)
        return [answer.target for answer in answers]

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
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        return chain.from_iterable(self.search_windows(windows(texts), min_confidence, **options))

    def search_windows(
        self, text_lists: Iterable[Sequence[str]], min_confidence: float | None = None, **options: Any
    ) -> Iterator[list[Answer]]:
        """Like `search`, but answer each list of texts before reading the next."""
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise InputError(f"`min_confidence` is {min_confidence}. It must be from 0 to 1.")
        if min_confidence is not None and not self.calibrations:
            raise InputError("`min_confidence` needs a confidence, which this model lacks. Train it with dev data.")
        calibration = self.calibrations.get("beam" if _search_options(options)["beam"] > 1 else "greedy")

        def finish(answer: Answer, features: list[float]) -> Answer:
            if not calibration or answer.abstained:
                return answer
            confidence = 0.0 if answer.errors else calibration(features)
            if confidence >= (min_confidence or 0):
                return replace(answer, confidence=confidence)
            return Answer(answer.source, None, True, answer.score, confidence, alternatives=answer.alternatives)

        return ([finish(*one) for one in window] for window in self.uncalibrated(text_lists, **options))

    def uncalibrated(
        self, text_lists: Iterable[Sequence[str]], **options: Any
    ) -> Iterator[list[tuple[Answer, list[float]]]]:
        """Yield the answers to each list of texts, each with the features from which its confidence follows."""
        search = partial(self.parser.search_windows, **_search_options(options))
        for window in with_answers(map(_checked_texts, text_lists), search):
            yield [self._answer(text, predictions, options.get("n_best", 1)) for text, predictions in window]

    def with_schema(self, schema: Any) -> "JsonParser":
        """Narrow the answers to a schema, with no retraining. They still satisfy every earlier schema too.

        Args:
            schema: A JSON Schema. It is refused if it names a key or a value that the model cannot write.

        Returns:
            A model that shares this one's parameters.

        Example:
            >>> from drnn_jax import load
            >>> load("calls").with_schema({"properties": {"action": {"const": "write"}}}).predict(["Please call Zoë!"])
            [{'action': 'write', 'name': 'Zoë'}]
        """
        mask = Schema(schema)
        automaton = compile_layout(self.layout, mask)
        if self.masks and self.parser.grammar:
            automaton &= self.parser.grammar
        check_satisfiable(
            automaton, self.parser.codec.labels, "no value that this model can write satisfies the schema"
        )
        return replace(self, parser=replace(self.parser, grammar=automaton), masks=(*self.masks, mask))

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
        self.parser.warm_up(length, sentences, **_search_options(options))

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
        own = replace(self.parser, grammar=None).describe()
        schema = json.dumps(self.schema, indent=2, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"
        files = {**own.files, SCHEMA: schema} | ({CALIBRATION: self.calibration_file()} if self.calibrations else {})
        earlier = [mask.document for mask in self.masks[:-1]] or None
        return Description(own | {"family": FAMILY, "layout": self.layout.to_json(), "narrowed": earlier}, files)

    def calibration_file(self) -> bytes:
        """Return the calibrations, with a checksum of the parameters for which they hold."""
        searches = {name: asdict(own) for name, own in self.calibrations.items()}
        return json.dumps({"parameters": checksum(self.parser.params), "searches": searches}).encode()

    @classmethod
    def from_saved(cls, description: dict[str, Any], params: PyTree, folder: Path) -> "JsonParser":
        """Undo `describe`. A schema that the user has edited narrows the model."""
        layout = Layout.from_json(description["layout"])
        parser = replace(Parser.from_saved(description, params, folder), grammar=compile_layout(layout))
        model = cls(parser, layout, _read_calibrations(folder / CALIBRATION, params))
        for earlier in description.get("narrowed") or ():
            model = model.with_schema(earlier)
        if not (folder / SCHEMA).exists() or (schema := read_json_file(folder / SCHEMA)) == layout.schema.document:
            return model
        with errors_at(str(folder / SCHEMA), None):
            return model.with_schema(schema)

    def _answer(self, text: str, predictions: Sequence[Prediction], n_best: int) -> tuple[Answer, list[float]]:
        tokens, distinct = tokenize(text), dict[str, tuple[Answer, Prediction]]()
        checked = [schema for schema in (self.layout.schema, *self.masks) if schema.unenforced]
        for one in predictions:
            value, offsets = self.layout.decode(one.tree, tokens)
            if is_too_deep(value):  # A recursive schema lets a barely trained model nest until the node limit.
                continue
            if (key := canonical(value)) not in distinct:  # Equal words at two positions give one value.
                errors = tuple(dict.fromkeys(error for schema in checked for error in schema.errors(value)))
                distinct[key] = Answer(text, value, score=one.score, offsets=offsets, errors=errors), one
        if not distinct:
            return Answer(text, abstained=True), []
        answers, (best, *rivals) = zip(*sorted(distinct.values(), key=lambda one: bool(one[0].errors)), strict=True)
        words = self.parser.codec.words
        unknown_share = sum(token not in words and token.lower() not in words for token in tokens) / len(tokens)
        return replace(answers[0], alternatives=answers[1:n_best]), confidence_features(best, rivals, unknown_share)


def check_satisfiable(automaton: Any, labels: Any, cause: str) -> None:
    """Refuse a schema's automaton if it allows no finite tree."""
    try:
        Grammar.compile(automaton, labels)
    except InputError as error:
        if "no finite tree" not in error.message:
            raise InputError(error.message.replace("the grammar", "the schema")) from None
        raise InputError(f"{cause}. Look for keywords that conflict, or recursion that is required.") from None


def _search_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of the tree search, which keeps its whole beam, since rivals are evidence for confidence."""
    if unsupported := sorted(options.keys() & {"max_depth", "grammar"}):
        raise InputError(f"`{unsupported[0]}` does not apply to JSON, which follows its schema. Leave it out.")
    n_best = options.get("n_best", 1)
    beam = options.get("beam", 1 if options.get("samples") else max(DEFAULT_BEAM, n_best))
    return {"rerank": True, **options, "beam": beam, "n_best": n_best if n_best < 1 else max(beam, n_best)}


def _checked_texts(texts: Sequence[str]) -> Sequence[str]:
    if not all(isinstance(text, str) for text in texts):
        raise InputError('each request must be a string. Of a record, give the "source".')
    return texts


def _read_calibrations(path: Path, params: PyTree) -> dict[str, Calibration]:
    if not path.exists():
        return {}
    saved = read_json_file(path)
    try:
        calibrations = {name: Calibration(**own) for name, own in saved["searches"].items()}
        # A run that went on after this file was written has other parameters.
        return calibrations if saved["parameters"] == checksum(params) else {}
    except (KeyError, TypeError, AttributeError):
        raise InputError("the file is damaged. Delete it, and repeat the training command.", path) from None
