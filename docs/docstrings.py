"""Teach the builder of the API reference this project's two conventions."""

import ast
import re
from textwrap import dedent, indent
from typing import Any

import griffe


class Conventions(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Put a docstring's closing example under the one title with which Griffe takes it for code."""
        if obj.docstring and ">>> " in obj.docstring.value:
            prose, *example = re.split(r"^Example:\n|^(?=>>> )", obj.docstring.value, maxsplit=1, flags=re.MULTILINE)
            obj.docstring.value = f"{prose}Examples:\n{indent(dedent(''.join(example)), '    ')}"

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        """Show a field that is `option(default, help)` with that default and that text."""
        if isinstance(attr.value, griffe.ExprCall) and attr.value.canonical_path == "drnn_jax.options.option":
            default, help, *_ranges = attr.value.arguments
            attr.value = default
            attr.docstring = griffe.Docstring(ast.literal_eval(str(help)), parent=attr)
