"""Teach the builder of the API reference this project's two conventions."""

import ast
from typing import Any

import griffe


class Conventions(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe takes a section for code only if its title is in the plural."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        """Show a field that is `option(default, help)` with that default and that text."""
        if isinstance(attr.value, griffe.ExprCall) and attr.value.canonical_path == "drnn_jax.options.option":
            default, help, *_ranges = attr.value.arguments
            attr.value = default
            attr.docstring = griffe.Docstring(ast.literal_eval(str(help)), parent=attr)
