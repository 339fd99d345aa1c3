import logging

import pytest

from drnn_jax.cli import tree_files, tree_models
from drnn_jax.cli.messages import option_names, with_flags
from drnn_jax.errors import InputError


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`state_size` is 0.", "--state-size is 0."),
        ("Set `overwrite=True`, or choose another `folder`.", "Set --overwrite, or choose another --out."),
        ("Use `copy=False` or `beam=5`.", "Use --no-copy or --beam 5."),
        ("Use `format='top'` and `unordered=('and', 'a b')`.", "Use --format top and --unordered and 'a b'."),
        ("The model's `dev` isn't the trees' `source`.", "The model's --dev isn't the trees' --source."),
        ("Give `beam=N`.", "Give --beam N."),
    ],
)
def test_options_become_flags(message, expected):
    assert with_flags(message, option_names(tree_models.train)) == expected


@pytest.mark.parametrize(
    "message", ["Run `pip install x`.", "`trees`, `job` and `rescore`", "'a `beam`' is no label", '''"it's `beam`"''']
)
def test_other_text_stays(message):
    assert with_flags(message, option_names(tree_models.train)) == message


def test_a_command_rewrites_errors_and_warnings_but_not_the_file_name(drnn, monkeypatch):
    def complain(*_):
        logging.getLogger("drnn_jax.formats").warning("Try `first=%d`.", 3)
        raise InputError("Give `source`.", "`svg`", 2)

    monkeypatch.setattr(tree_files, "read_trees", complain)
    assert drnn("tree show gold.txt") == (2, "", "warning: Try --first 3.\n`svg`:2: Give --source.\n")
