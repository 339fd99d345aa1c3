"""What is released stays. `interface.txt` may gain lines, and a signature may gain optional parameters at its end.

`COLUMNS=80 python -m tests.promises.test_interface` prints the file anew. `interface-N.txt` is the file as release N
had it, and is never changed.
"""

import dataclasses
import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path

import drnn_jax
from drnn_jax.cli.main import COMMANDS, main
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.topology import Topology
from drnn_jax.data.tree_config import Search
from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.formats import limits
from drnn_jax.formats.record import Record
from drnn_jax.nn.decoder.likelihood import Likelihood
from drnn_jax.nn.decoder.model import TreeModel
from drnn_jax.nn.decoder.search.nodes import Decoded
from drnn_jax.nn.decoder.stepper import Stepper
from drnn_jax.nn.reordering.model import ReorderModel
from drnn_jax.nn.reordering.search import Orders
from drnn_jax.predict.predictions import NodeScore, Prediction
from drnn_jax.training.config import Recipe

# The public members of each class. Those that are not exported are what public functions return.
MEMBERS = {
    drnn_jax.Tree: "node from_sides children depths walk words sorted projective",
    drnn_jax.Parse: "reordered of_words is_parsed",
    drnn_jax.TreeConfig: "paper",
    drnn_jax.TreeCodec: "config words labels fit model pack pack_sentences pack_trees capacity unpack",
    drnn_jax.Forest: "label parent previous_sibling tree depth rank left has_edge sites roots sum_by_tree",
    drnn_jax.DRNN: "__call__ stepper",
    drnn_jax.Parser: (
        "codec params module predict search likelihood inspect export warm_up export_inputs export_answers save grammar"
    ),
    drnn_jax.Reorderer: "module params pack reorder export reorder_windows warm_up save search search_windows",
    drnn_jax.Aligner: "links align",
    drnn_jax.ScoredOrder: "order score",
    drnn_jax.JsonParser: "parser schema predict search with_schema warm_up save",
    drnn_jax.Answer: "source target abstained score confidence offsets errors alternatives",
    drnn_jax.Automaton: "from_arities from_trees from_template __and__ accepts to_json from_json",
    drnn_jax.Grammar: "compile with_kinds smallest_tree",
    drnn_jax.Pretrained: "name revision architecture params pack capacity apply word_states",
    drnn_jax.Inspection: "words tree probability attention alternatives to_json",
    drnn_jax.TreeEncoder: "__call__",
    drnn_jax.Batches: "steps __iter__ __len__",
    drnn_jax.Sentences: "mask words copy_labels word token dropout_id",
    drnn_jax.Encoding: "of",
    drnn_jax.PackedParses: "mask longest",
    Vocabulary: "number numbers string __getitem__",
    Topology: "choices",
    drnn_jax.Prefix: "empty then",
    TreeModel: "__call__ stepper loss",
    ReorderModel: "__call__ scorer",
    Stepper: "topology root advance outcomes reads_bits",
    Likelihood: "tree label topology ancestral fraternal predictive",
    Decoded: "forest score cut blocked ranking_score",
    Prediction: "tree score cut blocked ranking_score",
    NodeScore: "label of_label of_topology node",
    Orders: "order log_probability",
    Record: "sentence tree line",
}
NOT_CONSTRUCTED = {"Decoded", "Forest", "Likelihood", "NO_PARENT", "NodeScore", "Orders", "PackedParses", "Parser"}
NOT_CONSTRUCTED |= {"Prediction", "Record", "Reorderer", "Sentences", "Stepper", "TreeCodec"}
NOT_CONSTRUCTED |= {"Answer", "Grammar", "JsonParser", "Pretrained", "ScoredOrder", "Subwords"}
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
        yield name + ("" if name in NOT_CONSTRUCTED else signature(getattr(drnn_jax, name)))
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


def extends(new, old):
    """Whether `new` is the line `old` with more choices, more options, or more parameters that are optional."""
    if old.endswith("}"):
        (new_flag, _, new_choices), (old_flag, _, old_choices) = (line[:-1].partition(" {") for line in (new, old))
        return new_flag == old_flag and set(old_choices.split(",")) <= set(new_choices.split(","))
    if not old.endswith(")"):
        return ": " in old and new.startswith(f"{old} ")
    (new_name, _, new_list), (old_name, _, old_list) = (line[:-1].partition("(") for line in (new, old))
    released = old_list.split(", ") if old_list else []
    # A required parameter may have become optional.
    present = [name if (name := one.partition("=")[0]) in released else one for one in new_list.split(", ")]
    positional = released[: released.index("*")] if "*" in released else [one for one in released if "*" not in one]
    kept = [one for one in present if one in released] == released and present[: len(positional)] == positional
    return new_name == old_name and kept and all("=" in one or "*" in one for one in set(present) - set(released))


def test_every_released_line_still_holds():
    here = Path(__file__).parent
    lines = here.joinpath("interface.txt").read_text().splitlines()
    lines += [line.replace("PackedParses.", "Sentences.") for line in lines]  # its name before it was exported
    released = [line for path in here.glob("interface-*.txt") for line in path.read_text().splitlines()]
    assert len(released) > 250
    assert [old for old in released if old not in lines and not any(extends(new, old) for new in lines)] == []


if __name__ == "__main__":
    print(*map(str.strip, interface()), sep="\n")
