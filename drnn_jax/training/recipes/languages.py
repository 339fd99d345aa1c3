"""Learn how a language writes numbers from Unicode's CLDR: its words from `unicode-rbnf`, and its marks from Babel."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from drnn_jax.data.raw import tokenize
from drnn_jax.errors import InputError
from drnn_jax.schema.language import SCALES, Language, fold

CHECKED_LANGUAGES = "en", "de", "fr", "es", "nl", "it", "pt", "ru"
"""The languages whose numbers the tests read back."""

_MULTIPLIERS = range(1, 10)
_REMAINDERS = 1, 2, 8, 20, 80  # A scale may change before these, as the Italian "cento" does in "centotto".


class Speller:
    """Spells numbers in the language of a BCP 47 code."""

    def __init__(self, code: str) -> None:
        remedy = "Give a code such as en, de or pt-BR."
        try:
            self.locale = Locale.parse(code.replace("_", "-"), sep="-")
        except (ValueError, UnknownLocaleError):
            raise InputError(f"`language` is {code!r}, which is no known language. {remedy}") from None
        # A region's file has only the rules in which it differs from its language.
        names = dict.fromkeys([self.locale.language, str(self.locale)])
        supported = RbnfEngine.get_supported_languages()
        self._engines = [RbnfEngine.for_language(name) for name in names if name in supported]
        if not self.spellings(1):
            raise InputError(f"CLDR has no number words for the `language` {code!r}. Leave that option out.")

    def spellings(self, number: float) -> list[str]:
        """Return a number in each gender and case."""
        found = []
        for engine in self._engines:
            for name, rules in engine.rulesets.items():
                if not rules.is_private and FormatPurpose.from_ruleset_name(name) is FormatPurpose.CARDINAL:
                    with suppress(RbnfError):
                        found.append(engine.format_number(number, ruleset_names=[name]).text)
        return list(dict.fromkeys(found))

    def forms(self, number: float) -> list[str]:
        """Return the spellings as a `Language` keeps them: folded, and with spaces for hyphens."""
        return [" ".join(fold(text).replace("-", " ").replace(",", " ").split()) for text in self.spellings(number)]


def readable_spellings(language: Language) -> Callable[[float], list[str]]:
    """Return a function that gives those spellings of a number which this table reads back."""
    speller = Speller(language.code)

    @cache
    def spellings(number: float) -> list[str]:
        texts = speller.spellings(number)
        return [text for text in texts if [found.value for found in language.find(tokenize(text))] == [number]]

    return spellings


@cache
def language_of(code: str) -> Language:
    """Make the table from which a model reads the numbers of a language.

    >>> language_of("de").read(["sechsundfunfzig"]), language_of("fr").read(["quatre", "vingt", "onze"])
    (56, 91)
    """
    speller = Speller(code)
    language = Language(
        str(speller.locale).replace("_", "-"),
        decimal_comma=get_decimal_symbol(speller.locale) == ",",
        terms={form: number for number in reversed(range(100)) for form in speller.forms(number)},
        minus=_added_word(speller, -5),
        point=_added_word(speller, 5.5),
        is_compounded=len(tokenize(speller.forms(101)[0])) == 1,
    )
    # Whatever the table cannot read yet gives it a new term or joiner, once the known parts are taken away.
    for scale in SCALES:
        for multiplier in _MULTIPLIERS:
            for form in speller.forms(multiplier * scale):
                if language.read(form.split()) != multiplier * scale:
                    language = _with_multiple(language, form, multiplier, scale, speller.forms(multiplier))
        for remainder in _REMAINDERS:
            for form in speller.forms(scale + remainder):
                word = _without_end(_without_start(form, speller.forms(1)), speller.forms(remainder))
                if language.read([form.replace(" ", "")]) != scale + remainder:
                    joiner = _without_start(word, [term for term, value in language.terms.items() if value >= 100])
                    language = _with_term(language, word, scale) if joiner == word else _with_joiner(language, joiner)
    return language


def _added_word(speller: Speller, number: float) -> str:
    """Return the one word besides "five" in -5 or 5.5, or an empty string if the language does it in another way."""
    five = speller.forms(5)
    added = ([word for word in form.split() if word not in five] for form in speller.forms(number) if " " in form)
    return next((words[0] for words in added if len(words) == 1), "")


def _with_multiple(language: Language, form: str, multiplier: int, scale: int, starts: Iterable[str]) -> Language:
    """Add the word for a scale, or else a new form of what multiplies a known one, or else the irregular whole."""
    word = _without_start(form, starts)
    if word != form:
        return _with_term(language, word, scale)
    *first_words, last_word = form.split()
    known_scale = language.terms.get(last_word, 0)
    if first_words and known_scale in SCALES:  # The French "quatre-vingts" loses its s before "mille".
        return _with_term(language, " ".join(first_words), multiplier * scale // known_scale)
    return _with_term(language, form, multiplier * scale)


def _with_term(language: Language, term: str, value: int) -> Language:
    return replace(language, terms={term: value, **language.terms})


def _with_joiner(language: Language, joiner: str) -> Language:
    return replace(language, joiners=sorted({*language.joiners, joiner.replace(" ", "")}))


def _without_start(text: str, starts: Iterable[str]) -> str:
    """Remove the longest of `starts` that leaves something of the text."""
    return min([text, *(text.removeprefix(start).strip() or text for start in starts)], key=len)


def _without_end(text: str, ends: Iterable[str]) -> str:
    return min([text, *(text.removesuffix(end).strip() or text for end in ends)], key=len)
