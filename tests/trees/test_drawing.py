import unicodedata
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given

from drnn_jax.data.drawing import draw_svg, draw_text, printable
from drnn_jax.data.parse import Parse
from drnn_jax.data.tree import Tree
from drnn_jax.predict.predictions import Prediction
from tests.trees.strategies import awkward_labels, deep, trees, wide


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


@given(trees(awkward_labels))
def test_text_has_a_line_for_each_node_and_no_control_characters(tree):
    lines = draw_text(tree).splitlines()
    assert len(lines) == len(tree)
    assert all(unicodedata.category(character) != "Cc" for line in lines for character in line)


def test_printable_leaves_every_script_alone():
    assert printable("naïve 語 می‌خواهم\r\x9b") == "naïve 語 می‌خواهم\\r\\x9b"


def test_markup_stays_text_in_an_svg():
    svg = draw_svg([Tree.node("<script>", "&amp;", "\x1b"), None], ["</text>", "no tree"])
    assert texts(svg) == ["</text>", "<script>", "&amp;", "\\x1b", "no tree"]


@given(trees(awkward_labels) | trees(awkward_labels, positions=True))
def test_boxes_lie_within_the_picture_and_never_overlap(tree):
    svg = ElementTree.fromstring(draw_svg([tree]))
    boxes = [[float(box.get(key)) for key in ("y", "x", "width")] for box in svg.findall("{*}g/{*}rect")]
    assert len(boxes) == len(tree)
    assert all(-0.1 <= x < x + width < float(svg.get("width")) for _, x, width in boxes)
    assert all(
        y != other_y or x + width < other_x for (y, x, width), (other_y, other_x, _) in combinations(sorted(boxes), 2)
    )


@pytest.mark.parametrize("shape", [deep, wide])
def test_a_picture_grows_only_in_step_with_its_tree(shape):
    tree = shape(10_000)
    assert len(draw_text(tree)) < 200 * len(tree)
    assert len(texts(draw_svg([tree]))) == len(tree)


def test_a_picture_names_the_monospaced_font_that_its_widths_assume():
    assert "monospace" in ElementTree.fromstring(draw_svg([Tree.node("f")])).get("font-family")


def test_a_notebook_shows_trees_parses_and_predictions():
    tree = Tree.node("f", "<a>")
    assert texts(tree._repr_svg_()) == ["f", "<a>"]
    assert texts(Prediction(tree, -0.25, True, False)._repr_svg_()) == ["log-probability -0.25, cut short", "f", "<a>"]
    words = ["dogs", "bark"], ["NNS", "VBP"]
    assert texts(Parse(*words, ["nsubj", "root"], [1, -1])._repr_svg_()) == ["bark (root)", "dogs (nsubj)"]
    assert texts(Parse(*words, ["root"] * 2, [-1, -1])._repr_svg_()) == ["<roots>", "dogs (root)", "bark (root)"]
    assert texts(Parse([], [], [], [])._repr_svg_()) == ["<roots>"]
