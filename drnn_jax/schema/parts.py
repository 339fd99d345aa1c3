"""Walk over the parts of a schema that has not been checked yet."""

from collections.abc import Iterator
from typing import NamedTuple

from drnn_jax.schema.json_schema import Keywords

# The keywords under which schemas stand: by name, or else alone or in a list. OpenAPI has `components/schemas`.
_WITH_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_WITH_NAMED_SCHEMAS |= {"$defs", "definitions", "schemas"}
_WITH_SCHEMAS = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "propertyNames"}
_WITH_SCHEMAS |= {"items", "prefixItems", "additionalItems", "contains", "unevaluatedItems", "unevaluatedProperties"}
_WITH_SCHEMAS |= {"components"}


class Part(NamedTuple):
    """An object in the document that is a schema. One with an `$id` counts as a document of its own."""

    keywords: Keywords
    path: tuple[str | int, ...] = ()  # from the top of its document
    outer: tuple["Part", ...] = ()  # the parts around it in that document, the nearest first


def parts_of(document: Keywords) -> Iterator[Part]:
    """Yield the parts of a document. The caller may rewrite a part before the walk looks inside it.

    The walk of `referencing` needs a valid document, and knows one draft only.
    """
    parts = [Part(document)]
    for part in parts:
        yield part
        inner: dict[tuple[str | int, ...], object] = {}
        for keyword, value in part.keywords.items():
            if keyword in _WITH_NAMED_SCHEMAS and isinstance(value, dict):
                inner |= {(keyword, name): schema for name, schema in value.items()}
            elif keyword in _WITH_SCHEMAS and isinstance(value, list):
                inner |= {(keyword, index): schema for index, schema in enumerate(value)}
            elif keyword in _WITH_SCHEMAS:
                inner[(keyword,)] = value
        for path, schema in inner.items():
            if isinstance(schema, dict):
                parts.append(Part(schema) if "$id" in schema else Part(schema, part.path + path, (part, *part.outer)))
