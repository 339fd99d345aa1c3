"""The manual names only what exists, and its reference lacks no public name. `tests/test_docs.py` runs its examples."""

import re
from pathlib import Path

import pytest

import drnn_jax
from drnn_jax.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/api.md").read_text("utf-8")
# These pages describe the experiments and the benchmarks, which have flags of their own, or imagine new flags.
OTHER_PROGRAMS = {"results.md", "speed.md", "data.md", "contributing.md"}
PAGES = [page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if page.name not in OTHER_PROGRAMS]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
FLAGS_OF_SLURM_AND_XLA = {"--gres", "--xla_gpu_deterministic_ops"}


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"^::: drnn_jax\.(\w+)$", REFERENCE, re.MULTILINE)) == set(drnn_jax.__all__)


def test_every_name_in_the_manual_exists():
    names = set(re.findall(r"(?<![\w/])drnn\.(?!py\b)(\w+)", MANUAL))
    assert names and names <= set(drnn_jax.__all__)


def test_every_flag_in_the_manual_exists(capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
    known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    snippets = re.findall(r"`((?:drnn |--)[^`\n]*)`", MANUAL)
    mentioned = {flag for snippet in snippets for flag in re.findall(r"--[\w-]+", snippet)}
    assert mentioned and mentioned - known <= FLAGS_OF_SLURM_AND_XLA
