"""`docs/api.md` is generated from the docstrings. `python -m tests.promises.test_reference` writes it anew."""

import dataclasses
import inspect
import re
from pathlib import Path

import drnn_jax
from tests.promises.test_interface import KEYWORDS, MEMBERS, NOT_CONSTRUCTED, attributes, signature

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
# Each section of the page, with the packages whose names it holds.
SECTIONS = {
    "Training and using a model": ("tasks",),
    "Trees and their scores": ("trees",),
    "Files": ("formats",),
    "The DRNN and its searches": ("decoder",),
    "Encoders": ("text",),
    "Grammars and JSON": ("grammar", "structured"),
    "Reordering models and their searches": ("reordering",),
    "The training loop": ("training",),
    "Devices and errors": ("diagnostics", "runtime", "errors"),
}
INTRODUCTION = """# API reference

This page is generated from the docstrings, and `help(name)` adds a runnable example to each entry. Import the names
from `drnn_jax`. Those marked † are not exported: you receive such an object, or give its fields as keywords. The
training functions replace some of the options' defaults with values that suit the data."""


def prose(thing):
    """Turn a docstring into Markdown, without its example."""
    text = re.split(r"^(?:Example:|>>> )", inspect.getdoc(thing) or "", flags=re.MULTILINE)[0]
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^Returns:\n {4}", "Returns: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^Args:\n", "", text, flags=re.MULTILINE)
    return re.sub(r"(?<=[^\n])\n {4}", " ", text).strip()


def options(owner):
    """List the fields of a class of options, unless its docstring does."""
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) and "Args:" not in owner.__doc__ else ()
    return "\n".join(
        f"- `{one.name}={one.default!r}`: {one.metadata['help']}" for one in fields if "help" in one.metadata
    )


def entry(name, thing):
    is_exported = name in drnn_jax.__all__
    yield f"### {name}" + " †" * (not is_exported)
    if is_exported and name not in NOT_CONSTRUCTED and not options(thing):
        yield f"`{name}{signature(thing)}`"
    yield from (prose(thing), options(thing))
    for member in MEMBERS.get(thing, "").split():
        if member not in {*attributes(thing), *getattr(thing, "_fields", ())}:
            own = getattr(thing, member)
            yield from (f"#### `{name}.{member}{signature(own) if callable(own) else ''}`", prose(own))


def page():
    things = {name: getattr(drnn_jax, name) for name in drnn_jax.__all__ if not name.isupper() or name == "DRNN"}
    things |= {owner.__name__: owner for owner in (*MEMBERS, *KEYWORDS)}
    contents = "\n".join(f"- [{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    parts = [INTRODUCTION, contents]
    for title, packages in SECTIONS.items():
        parts.append(f"## {title}")
        for name in sorted(things, key=lambda name: (not name.startswith("train_"), name.lower())):
            if things[name].__module__.split(".")[1] in packages:
                parts += entry(name, things.pop(name))
    assert not things, "give these names a section"
    return "\n\n".join(filter(None, parts)) + "\n"


def test_the_reference_is_what_the_docstrings_say():
    assert PAGE.read_text("utf-8") == page()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
