import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import drnn_jax
from drnn_jax.cli.main import main
from tests.cli.conftest import drnn  # noqa: F401

# ruff: noqa: F811

TINY = "--state-size 24 --word-size 8 --label-size 8 --dropout 0.1 --learning-rate 0.02"
CALLS = drnn_jax.synthetic_calls(460)
TRAIN, DEV, TEST = CALLS[:400], CALLS[400:430], CALLS[430:]
TIMER = {"function": "timer", "arguments": {"minutes": 15}}


def write(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def read(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    write(folder / "train.jsonl", TRAIN)
    write(folder / "dev.jsonl", DEV)
    main(f"tree train {folder}/train.jsonl --dev {folder}/dev.jsonl --out {folder}/model --epochs 12 {TINY}".split())
    return folder / "model"


@pytest.mark.slow
def test_requests_with_new_names_become_calls_and_are_scored(drnn, model):
    write("test.jsonl", TEST)
    Path("predicted").write_text(drnn(f"tree predict {model} test.jsonl")[1])
    assert [set(record) for record in read(Path("predicted").read_text())] == [{"source", "target"}] * len(TEST)
    assert json.loads(drnn("tree score test.jsonl predicted --json")[1])["exact"] > 85
    assert all(-15 < float(line) < 0 for line in drnn(f"tree likelihood {model} test.jsonl")[1].split())


@pytest.mark.slow
def test_raw_lines_stay_as_typed_and_an_empty_one_is_an_abstention(drnn, model):
    lines = ["", "Call Zoë  Ångström.", '{"source": "x"}\x1b\t"', "  "]
    Path("in.txt").write_text("\n".join(lines) + "\n", "utf-8")
    status, out, _ = drnn(f"tree predict {model} in.txt --offsets --n-best 3")
    empty, call, _, blank = records = read(out)
    assert status == 0 and "\x1b" not in out and [record["source"] for record in records] == lines
    assert all(one["abstained"] and one["target"] is None for one in (empty, blank))
    assert call["target"] == {"function": "call", "arguments": {"name": "Zoë  Ångström"}}
    assert call["offsets"] == {"/arguments/name": [5, 18]} and call["score"] < 0 < call["confidence"] < 1
    assert len({json.dumps(one["target"]) for one in (call, *call["alternatives"])}) == 3


@pytest.mark.slow
def test_an_uncertain_answer_is_kept_as_an_abstention_and_scored_as_wrong(drnn, model):
    write("test.jsonl", TEST[:2])
    Path("predicted").write_text(drnn(f"tree predict {model} test.jsonl --min-confidence 1")[1])
    abstention = {"target": None, "abstained": True, "errors": ["the confidence is below 1.0"]}
    assert read(Path("predicted").read_text()) == [call | abstention for call in TEST[:2]]
    assert json.loads(drnn("tree score test.jsonl predicted --json")[1])["exact"] == 0


@pytest.mark.slow
def test_a_narrower_schema_holds_from_a_flag_or_from_the_edited_folder(drnn, model):
    Path("in.txt").write_text("Call Kalo.\nWake me in 15 minutes\nWake me in 45 minutes\n")
    minutes = {"properties": {"minutes": {"maximum": 30}}}
    narrow = json.dumps({"properties": {"function": {"const": "timer"}, "arguments": minutes}})
    Path("narrow.json").write_text(narrow)
    out = drnn(f"tree predict {model} in.txt --schema narrow.json")[1]
    removed, allowed, too_long = read(out)
    assert allowed["target"] == {"function": "timer", "arguments": {"minutes": 15}}
    assert all(record["abstained"] and record["target"] is None for record in (removed, too_long))
    assert '"call"' in removed["errors"][-1] and "/arguments/minutes" in too_long["errors"][0]
    (shutil.copytree(model, Path("copy")) / "schema.json").write_text(narrow)
    assert drnn("tree predict copy in.txt")[1] == out
    Path("wider.json").write_text('{"properties": {"function": {"enum": ["call", "sing"]}}}')
    status, _, message = drnn(f"tree predict {model} in.txt --schema wider.json")
    assert status == 2 and message.startswith("wider.json: ") and '"sing"' in message


@pytest.mark.slow
def test_a_second_narrowing_keeps_the_first_and_both_are_saved(model, tmp_path):
    only_timers = drnn_jax.load(model).with_schema({"properties": {"function": {"const": "timer"}}})
    only_timers.with_schema({"type": "object"}).save(tmp_path / "copy")
    assert drnn_jax.load(tmp_path / "copy").predict(["Call Kalo.", "Wake me in 15 minutes"]) == [None, TIMER]


@pytest.mark.slow
def test_inspect_shows_a_copied_position_with_its_word(drnn, model):
    Path("in.txt").write_text("Call Kalo.\n")
    assert "@1 Kalo" in drnn(f"tree inspect {model} in.txt")[1]


def test_a_table_of_json_values_is_refused_with_the_flag_that_reads_it(drnn):
    Path("calls.tsv").write_text('text\tcall\nhi\t{"function": "greet"}\n')
    status, _, message = drnn("tree show calls.tsv --columns text call")
    assert status == 2 and "--format json." in message


@pytest.mark.slow
def test_a_model_in_memory_is_saved_whole_and_replaces_none(model, tmp_path):
    first, texts = drnn_jax.load(model), [one["source"] for one in TEST]
    first.save(tmp_path / "copy")
    assert list(drnn_jax.load(tmp_path / "copy").search(texts)) == list(first.search(texts))
    with pytest.raises(drnn_jax.InputError, match="holds a model already"):
        first.save(tmp_path / "copy")


@pytest.mark.slow
def test_init_keeps_what_was_learned_while_words_and_labels_are_added(model):
    first, texts = drnn_jax.load(model), [one["source"] for one in TEST]
    more = TRAIN + [{"source": "Sing aaa loudly", "target": {"function": "sing", "arguments": {"song": "aaa"}}}] * 300
    second = drnn_jax.train_json(more, init=model, epochs=1, learning_rate=0.0)
    assert second.parser.codec.labels.entries[:3] != first.parser.codec.labels.entries[:3]
    assert second.with_schema(first.schema).predict(texts) == first.predict(texts)
    with pytest.raises(drnn_jax.InputError, match="another kind or size"):
        drnn_jax.train_json(more, init=first, state_size=32)


@pytest.mark.slow
def test_a_function_that_was_removed_stays_so_after_init(model, tmp_path):
    only_timers = drnn_jax.load(model).with_schema({"properties": {"function": {"const": "timer"}}})
    second = drnn_jax.train_json(TRAIN, init=only_timers, epochs=1, learning_rate=0.0, folder=tmp_path / "second")
    for trained in (second, drnn_jax.load(tmp_path / "second")):
        assert trained.predict(["Call Kalo.", "Wake me in 15 minutes"]) == [None, TIMER]


@pytest.mark.slow
def test_dev_answers_that_are_all_wrong_give_a_low_confidence(model):
    dev = [{**one, "target": {"function": "call", "arguments": {"name": "Unheard Of"}}} for one in DEV]
    trained = drnn_jax.train_json(TRAIN, dev=dev, init=model, epochs=1, learning_rate=0.0)
    confidences = [answer.confidence for answer in trained.search([one["source"] for one in TEST])]
    assert confidences == pytest.approx([1 / (len(dev) + 2)] * len(TEST), abs=1e-3)


@pytest.mark.slow
def test_an_export_follows_the_schema_and_finds_the_same_trees(model):
    parser, texts = drnn_jax.load(model).parser, [one["source"] for one in TEST[:3]]
    search = jax.export.deserialize(bytearray(parser.export(sentences=4, length=20)))
    found = search.call(*parser.export_inputs(texts, sentences=4, length=20))
    np.testing.assert_allclose(found["score"][:3], [best.score for (best,) in parser.search(texts)], atol=1e-4)


def test_an_example_that_breaks_the_schema_is_named_with_its_line_and_path(drnn):
    Path("schema.json").write_text('{"properties": {"to": {"items": {"type": "string"}}}}')
    Path("train.jsonl").write_text('{"source": "a", "target": {}}\n\n{"source": "b", "target": {"to": ["b", 2]}}\n')
    status, _, message = drnn("tree train train.jsonl --schema schema.json --out model")
    assert status == 2 and message.startswith("train.jsonl:3: ") and "/to/1" in message
    Path("schema.json").write_text('{\n"type": }')
    assert drnn("tree train train.jsonl --schema schema.json --out model")[2].startswith("schema.json:2: ")


def test_score_compares_values_and_lists_errors_and_roots(drnn):
    gold = [{"function": "f", "n": 1, "to": ["a"]}, {"function": "f", "n": True}, {"function": "g"}]
    found = [{"to": ["a"], "n": 1.0, "function": "f"}, {"function": "f", "n": 1, "x": None}, {"function": "g"}]
    for path, values in (("gold.jsonl", gold), ("found", found)):
        write(path, [{"source": f"say  {index}", "target": value} for index, value in enumerate(values)])
    report = json.loads(drnn("tree score gold.jsonl found --errors --by-root --json")[1])
    differences = ["/n: expected true, got 1", "/x: extra null"]
    assert report["errors"] == [{"line": 2, "sentence": "say  1", "differences": differences}]
    assert report["by_root"] == {"f": {"exact": 50, "trees": 2}, "g": {"exact": 100, "trees": 1}}
    Path("found").write_text("(and a c)\n\n(f 語)\n")
    listing = drnn("tree score gold.txt found --errors")[1]
    assert listing.startswith("gold.txt:1: a b\n    missing b under and\n    extra c under and\n")


def test_json_is_read_from_a_table_and_converted_without_loss(drnn):
    Path("in.csv").write_text('text,call\nadd  2,"{""n"": [2, ""2""]}"\n')
    expected = [{"source": "add  2", "target": {"n": [2, "2"]}}]
    assert read(drnn("tree convert in.csv --columns text call --format json --to json")[1]) == expected
    Path("twice.jsonl").write_text('{"source": "a", "target": {"n": 1, "n": 2}}\n')
    assert "twice.jsonl:1: an object has the key 'n' twice" in drnn("tree show twice.jsonl")[2]


@pytest.mark.slow
def test_an_untrained_prefix_model_writes_only_well_formed_expressions(drnn):
    Path("sums.txt").write_text("sine of a plus b\tsin + a b\n" * 4)
    flags = "--format prefix --arities sin=1"
    assert drnn("tree convert sums.txt --format prefix --to brackets")[0] == 2
    assert drnn(f"tree train sums.txt {flags} --out model --epochs 1 {TINY} --learning-rate 0")[0] == 0
    out = drnn("tree predict model sums.txt --samples 1 --temperature 9 --max-nodes 7")[1]
    trees = [drnn_jax.parse_tree(line, drnn_jax.PrefixFormat({"sin": 1})) for line in out.splitlines()]
    assert "\\" not in out and len(trees) == 4 and max(map(len, trees)) > 1
    Path("one.txt").write_text("a b\n")
    assert drnn(["tree", "predict", "model", "one.txt", "--template", "(* (sin _) _)"])[1].startswith("* sin ")


@pytest.mark.slow
def test_a_model_reads_spoken_numbers_and_long_lists_and_learns_to_abstain(drnn):
    names = [call["target"]["arguments"]["name"] for call in CALLS if call["target"]["function"] == "call"]
    lists = [names[start : start + 2 + start % 2] for start in range(100)]
    invitations = [
        {
            "source": f"Invite {', '.join(people[:-1])} and {people[-1]}",
            "target": {"function": "invite", "arguments": {"people": people}},
        }
        for people in lists
    ]
    refusals = [{"source": f"Wake the dog in {count} minutes", "abstained": True} for count in range(20)]
    write("train.jsonl", refusals + TRAIN + invitations)
    sizes = "--state-size 64 --word-size 16 --label-size 16 --dropout 0.1 --learning-rate 0.01"
    status, _, log = drnn(f"tree train train.jsonl --language en --out model --epochs 25 {sizes}")
    assert status == 0 and "52 of the 520 examples are held out" in log

    guests = ["Ann", "Bruno", "Cleo", "Dmitri", "Eve", "Farid"]
    requests = ["Wake me in fifteen minutes", "Invite Ann, Bruno, Cleo, Dmitri, Eve and Farid"]
    Path("in.txt").write_text("\n".join([*requests, "Wake the dog in 5 minutes", "How tall is Everest?"]))
    timer, invitation, *others = read(drnn("tree predict model in.txt --scores")[1])
    assert timer["target"] == TIMER and timer["confidences"]["/arguments/minutes"] >= timer["confidence"]
    assert invitation["target"]["arguments"] == {"people": guests}
    assert all(other["abstained"] for other in others)
