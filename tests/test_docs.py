"""The manual's Python examples run as they are written, and their own assertions hold."""

import re
from pathlib import Path

import jax
import numpy as np


def run(page):
    text, names = (Path(__file__).parents[1] / page).read_text("utf-8"), {"__name__": __name__}
    for example in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(example, page, "exec"), names)
    return names


def test_the_readme_gives_a_loss_and_its_gradient():
    names = run("README.md")
    assert 0 < names["value"] < np.inf
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(names["gradient"]))
    assert np.any(names["gradient"]["params"]["encoder"]["word_vectors"])


def test_reinforce_raises_its_reward_and_the_decoder_learns_on_a_foreign_encoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run("docs/python.md")
    assert np.mean(names["rewards"][-5:]) > 0.6
    assert "cell_0" in names["own"]["decoder"]["params"]["ancestral"]
