"""Make a search prefer the listed values that a request mentions. This works on trees, so it serves every engine.

1. A span that lies within a mention grows to all of it, and each tree gains a bonus for the mentions that it uses.
2. If the best tree passes over a mention or is unsure, a copy of the request is searched, in which a word that the
   model knows under that key stands in for the name. If the model uses it, the copy's trees join the others, at a cost.

The members of an `enum` that training hardly saw are listed too. Their stand-in is a word for another member.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import Tokens
from drnn_jax.data.tree import Tree, breadth_first_tree
from drnn_jax.errors import InputError, excerpt
from drnn_jax.formats.json_values import canonical
from drnn_jax.predict.answers import LIKELY_NO_CALL, no_call_probability
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.predictions import Prediction
from drnn_jax.predict.stand_ins import StandIn, StandIns, literal_nodes
from drnn_jax.predict.value_lists import Entry, Mention, ValueIndex, fold
from drnn_jax.schema.layout import LITERAL, NO_CALL, Layout
from drnn_jax.schema.privacy import rare_labels
from drnn_jax.schema.spans import KEY, Span, pointer, position_of, spans_of

# These are log-probabilities. A long list has a name for any common word, so such a word is little evidence.
_FAMILIAR_WORD = 0.3
_UNFAMILIAR_WORD = 3.5
_COST_OF_COPY = 1.0

_COMMON_WORDS = 50  # A name may lose one of so many of the commonest words, such as an article, to become a listed one.

Search: TypeAlias = Callable[[Sequence[str]], list[list[Prediction]]]


class Reading(NamedTuple):
    """A request's trees, best first, and the mentions that give their copied strings a listed value."""

    predictions: Sequence[Prediction]
    mentions: Sequence[Mention] = ()


class _Preference(NamedTuple):
    """A mention, and what a tree gains by using it."""

    mention: Mention
    bonus: float
    literal: str | None  # its label, if it names a member of an `enum`

    def is_used(self, tree: Tree, spans: Sequence[Span]) -> bool:
        key, first, last = self.mention[:3]
        if Span(KEY + key, first, last) in spans:
            return True
        return self.literal in tree.labels and _node_of(self.literal, key, tree) is not None


class _Copy(NamedTuple):
    """A request in which one word stands in for each of some mentions."""

    text: str
    origins: Sequence[range]  # for each of its tokens, the positions in the request
    replaced: Sequence[tuple[_Preference, StandIn]]


@dataclass(frozen=True, eq=False)
class ListedSearch:
    """The lists of one model.

    Attributes:
        index: The user's entries, and those of the rare members. None if there are neither.
        listed_keys: The keys for which the user gave a list.
        rivals: For a key and the label of a member of its `enum`, the labels of the members that training knows well.
        codec: The model's vocabularies.
        stand_ins: The words that the model knows under each key.
    """

    index: ValueIndex | None
    listed_keys: frozenset[str]
    rivals: Mapping[tuple[str, str], set[str]]
    codec: TreeCodec
    stand_ins: StandIns

    @classmethod
    def of(cls, entries: Sequence[Entry], layout: Layout, codec: TreeCodec, stand_ins: StandIns) -> "ListedSearch":
        """Index a user's entries, after checking that the model has their keys."""
        rare = rare_labels(codec.labels)
        rivals: dict[tuple[str, str], set[str]] = defaultdict(set)
        rare_members: set[Entry] = set()
        keys = set()
        for place, _, label in layout.shared_places(layout):
            key = label.removeprefix(KEY)
            choices = layout.choices(place)
            members = {LITERAL + text for text in choices.literals} if place.constant is None else set()
            if members or "string" in choices.copied:
                keys.add(key)
            familiar = members - rare
            for member in members:
                rivals[key, member] |= familiar
            for member in members & rare:
                value = json.loads(member.removeprefix(LITERAL))
                if isinstance(value, str):
                    rare_members.add(Entry(key, value, value))

        listed_keys = frozenset(entry.key for entry in entries)
        for key in sorted(listed_keys - keys, key=str):
            known = excerpt(", ".join(sorted(keys - {""})), 300) or "none"
            raise InputError(f"this model copies no text under the key {key!r}. Use one of its keys: {known}.")
        everything = [*entries, *sorted(rare_members)]
        return cls(ValueIndex(everything) if everything else None, listed_keys, dict(rivals), codec, stand_ins)

    def read(self, texts: Sequence[str], beams: Sequence[Sequence[Prediction]], search: Search) -> list[Reading]:
        """Rerank each request's trees. `search` finds those of the copies, all in one call."""
        readings = list(map(Reading, beams))
        if not self.index:
            return readings
        copies: dict[int, tuple[_Copy, list[_Preference]]] = {}
        for number, (text, beam) in enumerate(zip(texts, beams, strict=True)):
            tokens = tokenize(text)
            mentions = self.index.mentions(tokens, self.codec.words)
            if not mentions or not beam:
                continue
            preferences = self._preferences(tokens, mentions, spans_of(beam[0].tree))
            ranked = _best_first(
                _rewarded(found, _grown(found.tree, tokens, preferences), preferences) for found in beam
            )
            readings[number] = Reading(ranked, [mention for mention in mentions if mention.key in self.listed_keys])
            copy = self._copy(tokens, preferences, ranked)
            if copy:
                copies[number] = copy, preferences

        copied_beams = search([copy.text for copy, _ in copies.values()]) if copies else []
        for (number, (copy, preferences)), beam in zip(copies.items(), copied_beams, strict=True):
            ranked = _merged(readings[number].predictions, _from_copy(copy, beam, preferences))
            readings[number] = readings[number]._replace(predictions=ranked)
        return readings

    def _preferences(self, tokens: Tokens, mentions: Sequence[Mention], spans: Sequence[Span]) -> list[_Preference]:
        """Weigh the mentions, given the spans of the model's own best tree."""
        words = {position for position, token in enumerate(tokens) if fold(token)}
        unfamiliar = {position for position in words if self._is_unfamiliar(tokens[position])}
        unlisted = words.difference(*(mention.positions for mention in mentions))
        preferences = []
        for mention in mentions:
            key, first, last = mention[:3]
            # "Lamp 2" does not mention "Lamp", whether it is listed too or the model alone takes it for one name.
            if any(other is not mention and other.key == key and other.holds(first, last) for other in mentions):
                continue
            overlapping = [span for span in spans if span.first <= last and first <= span.last]
            rest = unlisted.intersection(chain(*(range(span.first, span.last + 1) for span in overlapping)))
            if not all(self._is_common(tokens[position]) for position in rest):
                continue

            literal = LITERAL + canonical(mention.values[0])
            is_member = len(mention.values) == 1 and (key, literal) in self.rivals
            own = words.intersection(mention.positions)
            # The model has already taken these words for a name, or has never seen them together.
            is_striking = (is_member and len(own) > 1) or any(
                span.key.removeprefix(KEY) in self.listed_keys for span in overlapping
            )
            numbers = {position for position in own if tokens[position].isdigit()}
            telling = own if is_striking else own & unfamiliar | (numbers if numbers != own else set())
            bonus = _UNFAMILIAR_WORD * len(telling) + _FAMILIAR_WORD * len(own - telling)
            preferences.append(_Preference(mention, bonus, literal if is_member else None))
        return preferences

    def _is_unfamiliar(self, token: str) -> bool:
        codec = self.codec
        number = codec.words.number(token.lower())
        if not number and codec.corrects_spelling:
            number = codec.corrector.number(token.lower())
        return token.isalpha() and not 0 < number < codec.first_rare

    def _is_common(self, token: str) -> bool:
        return token.isalpha() and 0 < self.codec.words.number(token.lower()) <= _COMMON_WORDS

    def _copy(self, tokens: Tokens, preferences: Sequence[_Preference], ranked: Sequence[Prediction]) -> _Copy | None:
        """Return a copy of a request with stand-ins, unless no tree of it could beat the best one."""
        best = ranked[0]
        spans = spans_of(best.tree)
        # Choose the strongest mentions that do not overlap. Of two equal ones, keep that which the model chose.
        chosen: list[_Preference] = []
        taken: set[int] = set()
        for preference in sorted(preferences, key=lambda each: (-each.bonus, not each.is_used(best.tree, spans))):
            if taken.isdisjoint(preference.mention.positions):
                chosen.append(preference)
                taken.update(preference.mention.positions)
        highest_score = sum(preference.bonus for preference in chosen) - _COST_OF_COPY
        if highest_score <= (0.0 if _is_no_call(ranked) else best.ranking_score):
            return None

        replaced = []
        for preference in chosen:
            if preference.bonus > _FAMILIAR_WORD or preference.literal:
                stand_in = self._stand_in(preference, best.tree)
                replaced += [(preference, stand_in)] if stand_in else []
        return _with_stand_ins(tokens, replaced) if replaced else None

    def _stand_in(self, preference: _Preference, best: Tree) -> StandIn | None:
        key = preference.mention.key
        allowed = self.rivals[key, preference.literal] if preference.literal else {None}
        fitting = [stand_in for stand_in in self.stand_ins.under(key) if stand_in.literal in allowed]
        # A member that the model writes anyway would not show that it reads this word.
        return min(fitting, key=lambda stand_in: stand_in.literal in best.labels, default=None)


def _with_stand_ins(tokens: Tokens, replaced: Sequence[tuple[_Preference, StandIn]]) -> _Copy | None:
    text = tokens.text
    origins = [range(position, position + 1) for position in range(len(tokens))]
    for preference, stand_in in sorted(replaced, key=lambda pair: -pair[0].mention.first):
        mention = preference.mention
        word = stand_in.word.lower() if tokens[mention.first].islower() else stand_in.word.capitalize()
        text = text[: tokens.offsets[mention.first][0]] + word + text[tokens.offsets[mention.last][1] :]
        origins[mention.first : mention.last + 1] = [mention.positions]
    # Where no space sets the word off, it may have merged with its neighbour.
    return _Copy(text, origins, replaced) if len(tokenize(text)) == len(origins) else None


def _from_copy(copy: _Copy, beam: Sequence[Prediction], preferences: Sequence[_Preference]) -> list[Prediction]:
    """Return a copy's trees as trees of the request. A stand-in counts only if the copy's best tree uses it."""
    if not beam or _is_no_call(beam):
        return []
    best = _restored(beam[0].tree, copy.origins, copy.replaced)
    confirmed = [pair for pair in copy.replaced if pair[0].is_used(best, spans_of(best))]
    if not confirmed:
        return []
    refuted = [pair[0] for pair in copy.replaced if pair not in confirmed]
    preferences = [preference for preference in preferences if preference not in refuted]
    return [
        _rewarded(found, _restored(found.tree, copy.origins, confirmed), preferences, _COST_OF_COPY) for found in beam
    ]


def _merged(own: Sequence[Prediction], copied: Sequence[Prediction]) -> list[Prediction]:
    """Join two beams. Only the better one decides whether the request matches no function."""
    if not copied:
        return list(own)
    if _is_no_call(own):  # It was the strange name that made the request look unrelated.
        return _best_first(copied)
    better, worse = sorted([own, _best_first(copied)], key=lambda beam: -beam[0].ranking_score)
    return _best_first([*better, *(found for found in worse if found.tree != NO_CALL)])


def _is_no_call(beam: Sequence[Prediction]) -> bool:
    return no_call_probability(beam) > LIKELY_NO_CALL


def _restored(tree: Tree, origins: Sequence[range], replaced: Sequence[tuple[_Preference, StandIn]]) -> Tree:
    """Point a copy's tree at the request's tokens, and give it the members that were stood in for."""
    labels = list(tree.labels)
    for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True)):
        position = position_of(label)
        if position is not None:
            is_last_token = node > 0 and position_of(tree.labels[parent]) is not None
            labels[node] = pointer(origins[position][-1 if is_last_token else 0])
    for preference, stand_in in replaced:
        literal_node = _node_of(stand_in.literal, preference.mention.key, tree)
        if preference.literal and literal_node is not None:
            labels[literal_node] = preference.literal
    return breadth_first_tree(tuple(labels), tree.parents)


def _node_of(literal: str | None, key: str, tree: Tree) -> int | None:
    return next((node for node, above in literal_nodes(tree) if above == key and tree.labels[node] == literal), None)


def _grown(tree: Tree, tokens: Tokens, preferences: Sequence[_Preference]) -> Tree:
    """Fit each string to the mention that holds its words, unless another value has some of that mention."""
    spans = spans_of(tree)
    first_nodes = [
        node
        for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True))
        if position_of(label) is not None and (node == 0 or position_of(tree.labels[parent]) is None)
    ]
    labels = list(tree.labels)
    for node, span in zip(first_nodes, spans, strict=True):
        words = [position for position in range(span.first, span.last + 1) if fold(tokens[position])]
        if not words or node not in tree.parents:  # A number has no child.
            continue
        for mention, _, _ in preferences:
            if KEY + mention.key != span.key or not mention.holds(words[0], words[-1]):
                continue
            if not any(
                other is not span and other.first <= mention.last and mention.first <= other.last for other in spans
            ):
                labels[node] = pointer(mention.first)
                labels[tree.parents.index(node)] = pointer(mention.last)
                break
    return breadth_first_tree(tuple(labels), tree.parents)


def _rewarded(found: Prediction, tree: Tree, preferences: Sequence[_Preference], cost: float = 0.0) -> Prediction:
    """Return a prediction with another tree, and with the bonus of the mentions that this tree uses."""
    spans = spans_of(tree)
    bonus = 0.0
    taken: set[int] = set()
    for preference in preferences:  # A word counts once, however many values copy it.
        if preference.is_used(tree, spans) and taken.isdisjoint(preference.mention.positions):
            bonus += preference.bonus
            taken.update(preference.mention.positions)
    prediction = Prediction(tree, found.score, found.cut, found.blocked)
    prediction.tagging_score = found.tagging_score
    return prediction.ranked(found.ranking_score + bonus - cost)


def _best_first(predictions: Iterable[Prediction]) -> list[Prediction]:
    return sorted(predictions, key=lambda prediction: -prediction.ranking_score)
