import drnn_jax as drnn
from train import ifttt, reordering, semantic_parsing, synthetic, translation
from train.results import Record, Results


def results(*runs):
    """Made-up runs, each given as its set, its system and the scores of each seed."""
    records = [Record(name, system, n, {}, own, 60) for name, system, *seeds in runs for n, own in enumerate(seeds)]
    return Results(records, None)


def test_every_system_is_a_valid_model_and_no_two_are_alike(monkeypatch):
    def settings(untrained, pairs, recipe, **_):
        return untrained.codec.config, recipe

    monkeypatch.setattr("drnn_jax.training.recipes.train_parser.fit_parser", settings)
    for systems, tree in (
        (semantic_parsing.MODELS | semantic_parsing.ABLATIONS, drnn.Tree.node("and", "or")),
        (synthetic.MODELS | synthetic.VARIANTS, drnn.Tree.node("and", "and", "or")),
        (ifttt.MODELS, drnn.Tree.node("and", "or")),
        (translation.MODELS, drnn.Tree(["and", "or"], [-1, 0], [0, 1])),
    ):
        found = {drnn.train_parser([("a", tree)], **{"unordered": ("and", "or"), **own}) for own in systems.values()}
        assert len(found) == len(systems)


def test_an_ablation_is_compared_with_the_mean_of_the_default():
    found = results(
        ("jobs", "nearest", {"exact": 50}),
        ("jobs", "default", {"greedy": 80, "beam 5": 90}, {"greedy": 84, "beam 5": 90}),
        ("jobs", "no copying", {"greedy": 79}),
    )
    page = semantic_parsing.report(["atis", "jobs"], 3, found)
    assert "| default, greedy |  | 82.0 ± 2.8 | 2 |\n| default, beam 5 |  | 90.0 ± 0.0 | 2 |\n" in page
    assert "| no copying | 79.0 (-3.0) |" in page


def test_each_pretrained_encoder_has_its_own_row():
    found = results(("jobs", "tiny", {"greedy": 70}), ("jobs", "tiny frozen", {"greedy": 60}))
    page = semantic_parsing.report(["jobs"], 3, found)
    assert "| with tiny, greedy | 70.0 | 1 |\n| with tiny frozen, greedy | 60.0 | 1 |" in page


def test_gains_in_bleu_stand_beside_those_of_the_slides():
    found = results(
        ("reorder-de-en", "source order", {"europarl bleu": 60, "pud bleu": 50}),
        ("reorder-de-en", "context", {"europarl bleu": 63, "pud bleu": 49}),
        ("reorder-de-en", "gru", {"europarl bleu": 61, "pud bleu": 52}, {"europarl bleu": 62, "pud bleu": 52}),
    )
    page = reordering.report(["europarl", "pud"], found)
    assert "| GRU-RM | 64.78 | 2.68 | 61.50 ± 0.71 | 1.50 ± 0.71 |" in page
    assert "| context model (ours) | 49.00 | -1.00 |" in page


def test_a_synthetic_run_that_is_under_way_shows_the_sizes_that_it_has():
    def scores(f1):
        shapes = {f"precision by {s}": [{s: 1, "trees": 9, "node": f1, "edge": f1}] for s in synthetic.SHAPES}
        released = {"released node_f1": 9, "released edge_f1": 8}
        return {"node_f1": f1, "edge_f1": f1 - 10, "exact": 5, **released, "examples": [["(R (A B))", "R"]], **shapes}

    found = results(("authors", "paper 10", scores(50), scores(60)), ("authors", "paper 30", scores(70)))
    page = synthetic.report(["authors", "generated"], [10, 20, 30], found)
    rows = [
        "10 | 55.0 ± 7.1 | 45.0 ± 7.1 | 5.0 ± 0.0 | 9.0 ± 0.0 | 8.0 ± 0.0 | 2",
        "30 | 70.0 | 60.0 | 5.0 | 9.0 | 8.0 | 1",
    ]
    assert "".join(f"| the paper's preset | {row} |\n" for row in rows) in page
