"""What is released stays. `interface.txt` may gain lines, and a signature may gain optional parameters at its end.

`COLUMNS=80 python -m tests.promises.test_interface` prints the file anew.
"""

import dataclasses
import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path

import drnn_jax
from drnn_jax.cli.main import COMMANDS, main
from drnn_jax.decoder.config import Search
from drnn_jax.decoder.drnn import Likelihood
from drnn_jax.decoder.model import TreeModel
from drnn_jax.decoder.search.nodes import Decoded
from drnn_jax.decoder.stepper import Stepper
from drnn_jax.decoder.topology import Topology
from drnn_jax.formats import limits
from drnn_jax.formats.record import Record
from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.reordering.model import ReorderModel
from drnn_jax.reordering.search import Orders
from drnn_jax.tasks.predictions import NodeScore, Prediction
from drnn_jax.text.vocabulary import Vocabulary
from drnn_jax.training.config import Recipe

# The public members of each class. Those that are not exported are what public functions return.
MEMBERS = {
    drnn_jax.Tree: "node from_sides children depths walk words sorted",
    drnn_jax.Parse: "reordered",
    drnn_jax.TreeConfig: "paper",
    drnn_jax.TreeCodec: "config words labels fit model pack pack_sentences capacity unpack",
    drnn_jax.Forest: "label parent previous_sibling tree depth rank left goes_on sites sum_by_tree",
    drnn_jax.DRNN: "__call__ stepper",
    drnn_jax.Parser: "codec params module predict search likelihood export",
    drnn_jax.Reorderer: "module params pack reorder export",
    drnn_jax.Batches: "steps",
    drnn_jax.Sentences: "mask words spelling",
    drnn_jax.PackedParses: "mask longest",
    Vocabulary: "number numbers string",
    Topology: "choices",
    drnn_jax.Prefix: "empty then",
    TreeModel: "__call__ stepper loss",
    ReorderModel: "__call__ scorer",
    Stepper: "topology root advance outcomes",
    Likelihood: "tree label topology ancestral fraternal predictive",
    Decoded: "forest score cut blocked",
    Prediction: "tree score cut blocked",
    NodeScore: "label of_label of_topology",
    Orders: "order log_probability",
    Record: "sentence tree line",
}
MADE_BY_FUNCTIONS = {"Forest", "Parser", "Reorderer", "TreeCodec"}
KEYWORDS = Recipe, ReorderConfig, Search  # whose fields public functions take as `**options`


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = (one.replace(annotation=one.empty) for one in parameters if one.name != "self")
    kept = [one.replace(default=shown(one.default)) for one in plain if not is_flax(one)]
    return str(inspect.Signature(kept))


def shown(default):
    return "..." if dataclasses.is_dataclass(default) else default


def is_flax(parameter):
    return parameter.name == "name" or (parameter.name == "parent" and parameter.default is not parameter.empty)


def attributes(owner):
    """The fields that a class declares, and those that it sets on itself."""
    return {*owner.__annotations__, *re.findall(r"self\.(\w+)(?=[^(\n]*=)", inspect.getsource(owner))}


def interface():
    for name in sorted(drnn_jax.__all__):
        yield name + ("" if name in MADE_BY_FUNCTIONS else signature(getattr(drnn_jax, name)))
    for owner, names in MEMBERS.items():
        for name in names.split():
            member = None if name in attributes(owner) else getattr(owner, name)
            yield f"{owner.__name__}.{name}{signature(member) if callable(member) else ''}"
    for options in KEYWORDS:
        yield f"{options.__name__}: {' '.join(field.name for field in dataclasses.fields(options))}"
    yield from (f"${limit.variable}" for limit in vars(limits).values() if isinstance(limit, limits.Limit))
    for command in COMMANDS:
        with redirect_stdout(io.StringIO()) as help, suppress(SystemExit):
            main([*command.split(), "--help"])
        flags = re.findall(r"^  (--\w[\w-]*(?:, --[\w-]+| \{[^}]*\})?)", help.getvalue(), re.MULTILINE)
        yield from (f"drnn {command} {flag}" for flag in sorted(set(flags)) or [""])


def test_the_public_names_and_the_flags_are_those_on_record(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")  # so that the help has one column
    assert list(map(str.strip, interface())) == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*map(str.strip, interface()), sep="\n")
