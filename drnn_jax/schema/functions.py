"""Tell a schema that chooses among functions from one that only has fields to extract."""

import json

from drnn_jax.formats.json_values import KIND_KEYS
from drnn_jax.schema.layout import Layout

# An `enum` under one of these keys may as well be a field like any other, such as the type of a product.
_GENERAL_KEYS = "kind", "type", "name"


def function_names(layout: Layout) -> list[str]:
    """Return the names of the functions that a value may call at its top, or in an array there."""
    branches = list(layout.choices(layout.schema.root).branches.values())
    for type, array in branches.copy():
        if type == "array":
            branches += layout.choices(array.item(0)).branches.values()
    names: list[str] = []
    for call in (alternative for type, alternative in branches if type == "object"):
        keys = [key for key in KIND_KEYS if key in call.keys] + list(call.constants)
        for key in keys:
            is_a_choice = key in call.constants or key not in _GENERAL_KEYS or "arguments" in call.keys
            listed = [text for text in layout.choices(call.at_key(key)).literals if text.startswith('"')]
            if is_a_choice and listed:
                names += map(json.loads, listed)
                break
    return list(dict.fromkeys(names))
