"""Second names for the fields of public records, so that a field can get a better name and keep its released one."""

import inspect
from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar

RecordType = TypeVar("RecordType", bound=type)


def field_alias(alias: str, field: str) -> Callable[[RecordType], RecordType]:
    """Return a class decorator that makes `alias` work like `field`: as an attribute, a keyword and in `replace`."""

    def decorate(record: Any) -> Any:
        initialise = record.__init__

        @wraps(initialise)
        def initialise_with_alias(self: Any, *arguments: Any, **keywords: Any) -> None:
            if alias in keywords:
                keywords[field] = keywords.pop(alias)
            initialise(self, *arguments, **keywords)

        signature = inspect.signature(initialise)
        keyword = inspect.Parameter(alias, inspect.Parameter.KEYWORD_ONLY, default=None)
        initialise_with_alias.__signature__ = signature.replace(parameters=[*signature.parameters.values(), keyword])  # type: ignore[attr-defined]
        record.__init__ = initialise_with_alias
        setattr(record, alias, property(attrgetter(field), doc=f"Another name for `{field}`."))
        return record

    return decorate
