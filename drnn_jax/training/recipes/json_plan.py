"""Choose a JSON run's layout, examples and settings. A run that resumes keeps the choices with which it began."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import JsonRecord
from drnn_jax.predict.json_parser import JsonParser
from drnn_jax.schema.encoding import Encoded, encode
from drnn_jax.schema.functions import function_names
from drnn_jax.schema.language import Language
from drnn_jax.schema.layout import NO_CALL, Layout
from drnn_jax.schema.privacy import with_public_values
from drnn_jax.schema.spans import has_overlap
from drnn_jax.training.config import Recipe
from drnn_jax.training.recipes.earlier_run import EarlierRun
from drnn_jax.training.recipes.json_dev import hold_out
from drnn_jax.training.recipes.languages import language_of
from drnn_jax.training.recipes.templates import Example
from drnn_jax.training.recipes.tree_settings import parser_settings

_CONFIG = TreeConfig(tokenizer="raw", word_shapes=True, spans=True, tagging=1.0, tag_reranking=0.7, coverage=0.0)
_MOST_OVERLAPPING = 0.05  # If a larger share of the examples copy a token twice, one tag for each token misleads.
_MORE_EPOCHS = 1.4  # Examples that vary take longer to learn.


class JsonPlan(NamedTuple):
    """What a run trains on, and how."""

    layout: Layout
    encoded: Sequence[Encoded]  # each example that has a target, for the report
    pairs: Sequence[Example]  # the examples that are not held out, as trees
    held_out: Sequence[JsonRecord]
    config: TreeConfig
    recipe: Recipe
    varies: bool
    makes_up_requests: bool  # those that match no function
    data: Mapping[str, object]  # the entries that the run's `data` has besides the fingerprints


@dataclass(frozen=True)
class JsonPlanner:
    """The arguments of `train_json` that decide a plan, with the layout from which a new run starts."""

    layout: Layout
    records: Sequence[JsonRecord]
    has_dev: bool
    language: str | None
    vary: bool
    initial: JsonParser | None
    options: Mapping[str, Any]

    def plan(self, earlier: EarlierRun) -> JsonPlan:
        """Return the plan that goes on with an earlier run or, if that is empty, the plan of a new one."""
        # A run of an older version began with no variation, and held nothing out.
        is_older_run = bool(earlier) and earlier["data"].get("varied") is None
        varies = self.vary and not is_older_run
        makes_up_requests = varies and len(function_names(self.layout)) > 1
        calls = [record for record in self.records if record.tree]

        # Choose the layout. A run that resumes keeps the one that its parameters were trained with.
        if earlier:
            layout = Layout.from_json(earlier["layout"])
        else:
            knows_no_call = bool(self.initial and self.initial.layout.has_no_call)
            has_no_call = makes_up_requests or len(calls) < len(self.records) or knows_no_call
            layout = replace(self.layout, has_no_call=has_no_call)
        layout = replace(layout, language=self._language(earlier))

        # Turn the values into trees. A filler stands for a private value, which the layout does not learn.
        encoded = [_encode(layout, record) for record in calls]
        if not earlier:
            layout = with_public_values(layout, [record.text for record in calls], encoded)
        records, held_out = (self.records, []) if self.has_dev or is_older_run else hold_out(self.records)
        pairs = [
            Example(record.text, _encode(layout, record, fill=True).tree if record.tree else NO_CALL)
            for record in records
        ]

        config, recipe = self._settings(pairs, varies)
        data = {"varied": None if is_older_run else varies, "language": layout.language and layout.language.code}
        return JsonPlan(layout, encoded, pairs, held_out, config, recipe, varies, makes_up_requests, data)

    def _language(self, earlier: EarlierRun) -> Language | None:
        """Return the language of a run. One that resumes keeps its table, whatever CLDR says by now."""
        inherited = self.initial.layout.language if self.initial else None
        language = inherited if self.language is None else language_of(self.language)
        saved = earlier.get("vocabularies", {}).get("language")
        return Language(**saved) if saved and language and saved["code"] == language.code else language

    def _settings(self, pairs: Sequence[Example], varies: bool) -> tuple[TreeConfig, Recipe]:
        defaults = self.initial.parser.codec.config if self.initial else _CONFIG
        if self.options.get("tagging") == 0 or fmean(has_overlap(tree) for _, tree in pairs) > _MOST_OVERLAPPING:
            defaults = replace(defaults, tag_reranking=0.0)
        config, recipe = parser_settings(pairs, "default", self.options, defaults)
        if config.tokenizer != "raw" or config.unordered or not config.spans:
            raise InputError("`tokenizer` and `unordered` do not apply to JSON. Leave them out.")
        if varies and "epochs" not in self.options:
            recipe = replace(recipe, epochs=round(_MORE_EPOCHS * recipe.epochs))
        return config, recipe


def _encode(layout: Layout, record: JsonRecord, fill: bool = False) -> Encoded:
    return encode(layout, record.target, tokenize(record.text), fill)
