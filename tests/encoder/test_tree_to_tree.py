import random
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax import InputError, Tree, parse_tree
from drnn_jax.cli.main import main
from drnn_jax.diagnostics.workloads import untrained_parser


def run(capsys, command):
    try:
        main(command.split())
    except SystemExit as exit:
        return exit.code, capsys.readouterr().err
    return 0, capsys.readouterr().out


@pytest.fixture(scope="module")
def parser():
    pairs = [(parse_tree("(f (g a) B)"), parse_tree("(h B a)"))]
    return untrained_parser(pairs, state_size=8, word_size=4, label_size=4)[0]


def test_pairs_of_trees_choose_the_tree_encoder_and_their_shape_matters(parser):
    assert parser.codec.config.encoder == "tree"
    sources = [parse_tree(text) for text in ("(f (g a) B)", "(f g a B)", "(f (g a) B)")]
    first, other_shape, same = (
        terms[0].of_label for terms in parser.likelihood([(s, Tree.node("h")) for s in sources])
    )
    assert first == pytest.approx(same) and first != pytest.approx(other_shape)


@pytest.mark.slow
def test_an_export_reads_the_shapes_as_the_search_does(parser):
    sources = [parse_tree(text) for text in ("(f (g a new) B a)", "a")]
    exported = jax.export.deserialize(bytearray(parser.export(sentences=3, length=8, max_nodes=4)))
    found = exported.call(*parser.export_inputs(sources, sentences=3, length=8))
    expected = [best.score for (best,) in parser.search(sources, max_nodes=4)]
    np.testing.assert_allclose(found["score"][:2], expected, rtol=1e-4)


@pytest.mark.native
def test_the_native_engine_decodes_from_the_states_that_jax_hands_over(parser):
    sources = [parse_tree(text) for text in ("(f (g a new) B a)", "a", "(g B a)", "(f a)", "(f (g a) B)")]
    found = [best for (best,) in replace(parser, engine="native").search(sources, max_nodes=4)]
    expected = [best for (best,) in replace(parser, engine="jax").search(sources, max_nodes=4)]
    assert [best.tree for best in found] == [best.tree for best in expected]
    assert [best.score for best in found] == pytest.approx([best.score for best in expected], abs=1e-4)


def test_a_codec_refuses_the_other_kind_of_input(parser):
    with pytest.raises(InputError, match="reads trees"):
        parser.codec.pack_sentences(["f g"])
    with pytest.raises(InputError, match="reads sentences"):
        drnn.TreeCodec.fit([("a", Tree.node("f"))]).pack_sentences([Tree.node("a")])


def test_a_bad_source_is_named_by_its_line_before_a_folder_is_made(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pairs.txt").write_text("+ a b\t+ b a\n\n+ a\t+ a a\n")
    status, message = run(capsys, "tree train pairs.txt --format prefix --encoder tree --out model")
    assert status == 2 and message.startswith("pairs.txt:3: the source is no tree in format prefix")
    assert not Path("model").exists()


@pytest.mark.slow
def test_the_command_line_learns_to_swap_operands_that_it_never_saw(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    rows = [(rng.choice("+*"), f"v{rng.randrange(999)}", f"V{rng.randrange(999)}") for _ in range(200)]
    Path("pairs.txt").write_text("".join(f"{op} neg {a} {b}\t{op} {b} {a}\n" for op, a, b in rows))
    Path("new.txt").write_text("* neg Ada bob\n\n+ neg p q\n")
    options = "--format prefix --arities neg=1 --encoder tree --state-size 32 --epochs 12"
    assert run(capsys, f"tree train pairs.txt {options} --out model")[0] == 0
    assert run(capsys, "tree predict model new.txt") == (0, "* bob Ada\n\n+ q p\n")
    assert drnn.load("model").predict([parse_tree("(* (neg x) y)")]) == [parse_tree("(* y x)")]
    assert all(-1 < float(line) < 0 for line in run(capsys, "tree likelihood model pairs.txt")[1].split())
