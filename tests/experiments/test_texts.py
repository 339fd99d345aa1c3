from collections import Counter

import drnn_jax as drnn
from train.paraphrases import phrase_tree, read_paraphrases
from train.reordering import write_corpus
from train.translation import capped, down_to

TREE = phrase_tree("[the *cat] *sat [*on [ada 's *mat]] .")


def test_a_star_marks_the_head_of_its_phrase():
    assert drnn.Tree(["the", "cat", "sat", "on", "ada", "'s", "mat", "."], [1, 2, -1, 2, 6, 6, 3, 2], range(8)) == TREE


def test_the_top_levels_of_a_tree_read_in_order():
    assert [" ".join(down_to(TREE, levels)) for levels in (1, 2)] == ["sat", "cat sat on ."]


def test_a_rare_word_stays_only_where_it_can_be_copied():
    common, source = {"the", "sat", "on", "'s", "."}, ["ada", "mat"]
    assert " ".join(capped(common, True, source, TREE).words()) == "the <rare> sat on ada 's <rare> ."
    assert capped(common, False, source, TREE).labels.count("<rare>") == 3


def test_there_are_fifty_paraphrases_of_three_kinds_that_change_the_sentence():
    rows = read_paraphrases()
    assert sorted(Counter(row.kind for row in rows).values()) == [16, 17, 17]
    assert len({tuple(tree.words()) for row in rows for tree in (row.target, row.changed)}) == 100


def test_the_reordered_corpus_carries_its_links_along(tmp_path):
    parse = drnn.Parse(["Ada", "es", "sah"], ["NE", "PPER", "VVFIN"], ["sb", "oa", "root"], [2, 2, -1])
    write_corpus(tmp_path, "train", [(parse, [(0, 0), (1, 2), (2, 1)], "Ada saw it")], [[0, 2, 1]])
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"train.de": "Ada sah es\n", "train.align": "0-0 1-1 2-2\n", "train.en": "Ada saw it\n"}
