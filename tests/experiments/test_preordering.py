"""The phrase-based system, its tuning, and the experiment that compares orders with it."""

import json
import random
from itertools import combinations, product

import numpy as np
import pytest
import sacrebleu

import drnn_jax as drnn
from train import preordered_translation
from train.bleu_tuning import bleu, paired_interval, statistics, tune
from train.phrase_based import SharedModels, Translation, phrase_pairs


@pytest.mark.parametrize("seed", range(5))
def test_phrase_pairs_are_those_of_their_definition(seed):
    source, target = tuple("abcde"), tuple("UVWXYZ")
    links = random.Random(seed).sample(list(product(range(5), range(6))), 4)
    expected = []
    for (start, end), (left, right) in product(combinations(range(6), 2), combinations(range(7), 2)):
        inside = {(start <= one < end, left <= two < right) for one, two in links} - {(False, False)}
        expected += [(source[start:end], target[left:right])] * (inside == {(True, True)})
    assert sorted(phrase_pairs(source, target, links)) == sorted(expected)


def test_bleu_is_that_of_sacrebleu():
    found, references = ["a b c d e", "a a a b"], ["a b c d f g", "a b c d e"]
    totals = np.sum([statistics(one.split(), two.split()) for one, two in zip(found, references, strict=True)], 0)
    assert bleu(totals) == pytest.approx(sacrebleu.corpus_bleu(found, [references], tokenize="none").score)


def test_tuning_finds_the_feature_that_marks_good_translations():
    candidates = [Translation(tuple("abcde"), (1.0, -2.0)), Translation(tuple("abcdx"), (0.0, -1.5))]

    def translate(weights):
        return [sorted(candidates, key=lambda one: -np.dot(one.features, weights))]

    assert translate([0, 1])[0][0] == candidates[1]
    assert translate(tune(translate, ["abcde"], [0.0, 1.0], rounds=2))[0][0] == candidates[0]


def test_an_interval_excludes_zero_only_for_a_steady_gain():
    good, bad = statistics("abcde", "abcde"), statistics("abcdx", "abcde")
    gain, low, high = paired_interval(np.array([good, bad] * 20), np.array([bad] * 40))
    assert 0 < low < gain < high
    gain, low, high = paired_interval(np.array([good, bad] * 20), np.array([bad, good] * 20))
    assert low < gain == 0 < high


def test_only_a_search_with_jumps_can_swap_phrases():
    # No phrase covers the test sentence, and the language model has seen its words only the other way round.
    sources, targets = [["|||"], ["<s>"], ["both"]] * 20, [["A"], ["B"], ["B", "A"]] * 20
    test = ["|||", "<s>"]
    decoder = SharedModels(sources, targets).decoder(sources, [[(0, 0)], [(0, 0)], [(0, 0), (0, 1)]] * 20, [test])
    weights = [0, 1, 0, 0, 0, 1, 1]
    assert [decoder.translate([test], weights, jump)[0][0].words for jump in (0, 3)] == [("A", "B"), ("B", "A")]


@pytest.mark.slow
def test_pre_reordering_helps_a_monotone_system_to_translate_a_toy_language(tmp_path, monkeypatch):
    monkeypatch.setattr(drnn, "tune_process", lambda: None)
    (folder := tmp_path / "parallel-en-ja").mkdir()
    rng = random.Random(0)
    for split, count in ("train", 300), ("dev", 20), ("test", 20):
        rows = [[kind + str(rng.randrange(12)) for kind in "svadn"] for _ in range(count)]
        (folder / f"{split}.en").write_text("".join(" ".join(words) + "\n" for words in rows))
        (folder / f"{split}.ja").write_text("".join(" ".join([s, *rest, v]) + "\n" for s, v, *rest in rows))
    preordered_translation.main(data=tmp_path, out=tmp_path / "out", quick=True, epochs=3)
    runs = {run["system"]: run["scores"] for run in json.loads((tmp_path / "out/results.json").read_text())["runs"]}
    assert runs["original monotone"]["test"] < 70 < 95 < runs["context monotone"]["test"]
    assert runs["context n-best"]["test"] > 95
    assert "gain over original jumps" in (tmp_path / "out/results.md").read_text()
