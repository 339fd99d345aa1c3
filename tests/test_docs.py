"""The manual's examples run as they are written, and their own assertions hold."""

import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax.cli.main import main
from drnn_jax.formats.conllu import format_parse
from drnn_jax.schema.inference import infer_schema
from tests.text.tiny import write_tiny_encoder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

BRIEFLY = ["--epochs", "1"]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(page, chosen=slice(None)):
    names = {"__name__": __name__}
    for example in examples(page, "python")[chosen]:
        exec(compile(example, page, "exec"), names)
    return names


@pytest.mark.slow
def test_the_readmes_first_example_prints_what_it_says(capsys):
    run("README.md", slice(1))
    assert "# " + capsys.readouterr().out in examples("README.md", "python")[0]


def test_the_readme_gives_a_loss_and_its_gradient():
    names = run("README.md", slice(1, None))
    assert 0 < names["value"] < np.inf
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(names["gradient"]))
    assert np.any(names["gradient"]["params"]["encoder"]["word_vectors"])


@pytest.mark.slow
def test_reinforce_raises_its_reward_and_the_decoder_learns_on_a_foreign_encoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run("docs/python.md")
    assert np.mean(names["rewards"][-5:]) > 0.6
    assert np.isfinite(jax.jit(names["size_loss"])(names["both"]))
    batch = names["sentences"], names["with_label_dropout"](names["forest"], jax.random.key(0), 0.5)
    assert np.isfinite(jax.jit(names["noisy_loss"])(names["params"], batch, jax.random.key(0))[0])
    assert "cell_0" in names["own"]["decoder"]["params"]["ancestral"]


def test_the_loop_example_learns_from_grain(tmp_path, monkeypatch):
    pytest.importorskip("grain")
    monkeypatch.chdir(tmp_path)
    assert run("docs/loop.md")["slope"] == pytest.approx(3, abs=0.01)


def test_the_grammar_examples_hold():
    assert run("docs/grammars.md")["found"].score.shape == (20,)


@pytest.mark.slow
def test_the_json_example_answers_and_saves_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("docs/json.md")["answer"].target == {"function": "timer", "arguments": {"minutes": 25}}
    assert drnn.load("assistant").calibrations


def test_the_pretrained_example_gives_a_gradient(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiny_encoder(Path("sentence-transformers/all-MiniLM-L6-v2"))  # A folder of that name comes before the Hub.
    assert np.any(run("docs/pretrained.md")["gradient"]["mix"])


@pytest.mark.slow
def test_a_plain_optax_loop_and_an_nnx_model_both_learn():
    names = run("docs/encoder.md", slice(-1))
    assert names["error"] < 0.05
    assert all(np.any(jax.tree.leaves(own)[0]) for own in names["gradient"].values())
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    exec(examples("docs/encoder.md", "python")[-1], names)
    assert names["codec"].unpack(names["written"]) == names["trees"]


@pytest.mark.slow
def test_the_reordering_example_learns_the_toy_language():
    names = run("docs/reordering.md")
    assert names["found"] == [order for _, order in names["new"]]


@pytest.mark.slow
def test_every_command_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trees = "".join(f"flights to {city}\t(and (flight x) (to x {city}))\n" for city in ("Oslo", "Rome", "Lima"))
    parses = [pair for pair in drnn.synthetic_parses(60) if len(pair[0]) <= 16]
    for split in ("train", "dev", "test"):
        Path(f"{split}.txt").write_text(trees * (100 if split == "train" else 1))
        Path(f"{split}.de.conllu").write_text("".join(format_parse(parse) for parse, _ in parses))
        Path(f"{split}.en").write_text("".join(drnn.format_reordered(one, range(len(one))) for one, _ in parses))
        Path(f"{split}.ja").write_text("".join(drnn.format_reordered(*pair) for pair in parses))
        links = (" ".join(f"{word}-{place}" for place, word in enumerate(order)) for _, order in parses)
        Path(f"{split}.align").write_text("\n".join(links))

    Path("pairs.txt").write_text("(f a b)\t(f b a)\n")
    calls = drnn.synthetic_calls(60)
    for split, own in (("train", calls), ("dev", calls[:3]), ("test", calls[:3])):
        Path(f"{split}.jsonl").write_text("".join(json.dumps(one) + "\n" for one in own))
    Path("schema.json").write_text(json.dumps(infer_schema([(one["source"], one["target"]) for one in calls])))

    lines = [line for page in PAGES for example in examples(page, "sh") for line in example.splitlines()]
    lines = [line for line in lines if find_spec("thot") or not line.startswith("drnn reorder align")]
    for line in dict.fromkeys(line for line in lines if line.startswith("drnn ") and "--coordinator" not in line):
        command, _, target = line.partition(" > ")
        main(shlex.split(command, comments=True)[1:] + BRIEFLY * bool(re.match("drnn tree train (?!train.txt)", line)))
        out = capsys.readouterr().out
        if target:
            Path(target.split()[0]).write_text(out, "utf-8")
    main(["tree", "score", "test.txt", "predicted.txt", "--json"])
    assert json.loads(capsys.readouterr().out)["exact"] == 100
    assert len(Path("test.orders").read_text().splitlines()) == len(parses)


def test_the_contributors_encoder_and_format_work_as_the_page_gives_them():
    encoder, notation = ({"__name__": __name__} for _ in range(2))
    for names, example in zip((encoder, notation), examples("docs/contributing.md", "python"), strict=True):
        exec(example, names)
    (record,) = notation["read"]([(1, "go home\tgo/home")], "file")
    assert notation["write"](record.tree, record.sentence) == "go home\tgo/home\n"
    codec = drnn.TreeCodec.fit(pairs := [(record.sentence, record.tree)], drnn.TreeConfig(encoder=encoder["Encoder"]))
    params = jax.eval_shape(codec.model().init, jax.random.key(0), *codec.pack(pairs))
    assert params["params"]["encoder"]["Dense_0"]["kernel"].shape == (3 * 128, 128)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if heading else [""]
            assert heading in [re.sub(r"[`/]", "", title.lower()).replace(" ", "-") for title in titles], (
                page,
                heading,
            )
