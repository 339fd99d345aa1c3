"""The validator of `jsonschema`, with decimal arithmetic, Unicode patterns, and a checker for every standard format."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from fractions import Fraction
from typing import Any, TypeAlias
from urllib.parse import quote

import regex
from jsonschema import Draft4Validator, Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import json_pointer, shorten

Draft: TypeAlias = type[Validator]
Errors: TypeAlias = Iterator[ValidationError]

KEYWORDS_OF_ANY_DRAFT = {*Draft4Validator.VALIDATORS, *Draft202012Validator.VALIDATORS}

_HOST_LABEL = r"(?!-)[{0}-]{{1,63}}(?<!-)"
_JSON_POINTER = r"(/([^~/]|~[01])*)*"
_AMOUNT = r"[0-9]+([.,][0-9]+)?"
# The library checks these only with further packages.
_FORMAT_PATTERNS = {
    "duration": (
        rf"-?P(?!$)({_AMOUNT}Y)?({_AMOUNT}M)?({_AMOUNT}W)?({_AMOUNT}D)?"
        rf"(T(?!$)({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?"
    ),
    "hostname": r"(?=.{{1,253}}$){0}(\.{0})*\.?".format(_HOST_LABEL.format("A-Za-z0-9")),
    "idn-hostname": r"(?=.{{1,253}}$){0}(\.{0})*\.?".format(_HOST_LABEL.format(r"\p{L}\p{M}\p{N}")),
    "json-pointer": _JSON_POINTER,
    "relative-json-pointer": rf"(0|[1-9][0-9]*)(#|{_JSON_POINTER})",
    "uri-template": r"([^{}\s]|\{[^{}\s]+\})*",
}


def draft_of(document: object) -> Draft:
    """Return the library's validator for the draft that a schema names, which is 2020-12 by default."""
    if not isinstance(document, dict | bool):
        raise InputError("the schema is no JSON object. Give a JSON Schema, or a list of tools.")
    named = document.get("$schema", "") if isinstance(document, dict) else ""
    if not isinstance(named, str) or "draft-03" in named:
        raise InputError("the schema's `$schema` is not supported. Remove it, or name draft 4 or a later one.")
    return validators.validator_for(document, default=Draft202012Validator)


def check_schema(draft: Draft, part: object) -> None:
    """Refuse a schema, or a part of one, that breaks its draft's metaschema."""
    formats = FormatChecker(())
    formats.checkers = {**draft.FORMAT_CHECKER.checkers, "regex": _FORMATS.checkers["regex"]}
    try:
        draft.check_schema(part, format_checker=formats)
    except SchemaError as error:
        cause = f"at #{json_pointer(error.absolute_path)}, {_describe(error)}"
        raise InputError(f"the schema is not valid JSON Schema: {cause}. Correct it.") from None


def check_key_patterns(parts: Collection[Mapping[str, Any]]) -> None:
    """Refuse the one use of a pattern for which the library cannot be given another matcher than `re`."""
    if any("unevaluatedProperties" in part for part in parts):
        try:
            for part in parts:
                for pattern in part.get("patternProperties", ()):
                    re.compile(pattern)
        except re.error as error:
            cause = f"`unevaluatedProperties` does not work with the pattern {error.pattern!r}"
            raise InputError(f"{cause}. Use `additionalProperties`.") from None


def make_validator(draft: Draft, document: object) -> Validator:
    """Return a validator that fetches nothing. At a part with a `$schema`, the library would turn to its own."""
    return _corrected(draft)(document, registry=Registry(), format_checker=_FORMATS)


def describe_errors(validator: Validator, value: object) -> list[str]:
    """Return a description of each way in which a value breaks a schema, with the path to the fault."""
    faults = map(_likeliest_cause, validator.iter_errors(value))
    return [f"at {json_pointer(fault.absolute_path) or 'the top'}, {_describe(fault)}" for fault in faults]


def _likeliest_cause(error: ValidationError) -> ValidationError:
    """Follow a failed union into the branch that the value was meant for, which is one whose constants match."""
    branches = defaultdict(list)
    for fault in error.context:
        branches[fault.relative_schema_path[0]].append(fault)

    def is_other_branch(fault: ValidationError) -> bool:
        depth = len(fault.relative_path)
        return (fault.validator == "type" and depth == 0) or (fault.validator == "const" and depth <= 1)

    meant = [faults for faults in branches.values() if not any(map(is_other_branch, faults))]
    return _likeliest_cause(min(meant, key=len)[0]) if meant else error


def _describe(error: ValidationError | SchemaError) -> str:
    """Return the library's message, with the value that it quotes cut to a readable length."""
    if error.validator in ("anyOf", "oneOf") and error.context:
        return f"{shorten(error.instance)} fits none of the alternatives"
    return error.message.replace(repr(error.instance), shorten(error.instance), 1)[:300]


def _corrected(draft: Draft) -> Draft:
    def additional_properties(validator: Validator, allowed: object, value: object, part: Mapping[str, Any]) -> Errors:
        # The library would match the patterns with `re`, so name the keys that they match in their place.
        if isinstance(value, dict) and "patternProperties" in part:
            matched = [key for pattern in part["patternProperties"] for key in value if regex.search(pattern, key)]
            part = {"properties": dict.fromkeys([*part.get("properties", ()), *matched])}
        return draft.VALIDATORS["additionalProperties"](validator, allowed, value, part)

    keywords = {
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": additional_properties,
    }
    return validators.extend(draft, keywords)


def _multiple_of(validator: Validator, step: float, value: object, part: object) -> Errors:
    # In binary floating point, 19.99 is no multiple of 0.01. The shortest decimal form is what the user wrote.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(validator: Validator, pattern: str, value: object, part: object) -> Errors:
    if isinstance(value, str) and not regex.search(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Validator, patterns: Mapping[str, object], value: Any, part: object) -> Errors:
    for pattern, inner in patterns.items():
        for key in value if isinstance(value, dict) else ():
            if regex.search(pattern, key):
                yield from validator.descend(value[key], inner, path=key, schema_path=pattern)


def _format_checker() -> FormatChecker:
    formats = FormatChecker(())
    formats.checkers = dict(Draft202012Validator.FORMAT_CHECKER.checkers)

    def add(name: str, is_valid: Callable[[str], object]) -> None:
        formats.checks(name, raises=regex.error)(lambda value: not isinstance(value, str) or bool(is_valid(value)))

    def escaped(iri: str) -> str:
        """Return the URI that an IRI stands for."""
        return regex.sub(r"[^\x00-\x7f]+", lambda found: quote(found[0], errors="replace"), iri)

    for name, pattern in _FORMAT_PATTERNS.items():
        add(name, regex.compile(pattern).fullmatch)
    add("regex", regex.compile)
    add("iri", lambda text: formats.conforms(escaped(text), "uri"))
    add("iri-reference", lambda text: formats.conforms(escaped(text), "uri-reference"))
    return formats


_FORMATS = _format_checker()
