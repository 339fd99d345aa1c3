"""Find what the run in a folder chose when it began, so that it resumes with the same choices.

A new run chooses some options from its data, and takes the newest commit of a pretrained encoder. Either may come out
differently by the time that the run resumes.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.nn.pretrained.files import FOLDER_REVISION
from drnn_jax.training.cluster import broadcast_json, choose_main_process
from drnn_jax.training.config import Recipe
from drnn_jax.training.run_folder import earlier_descriptions, newest_step

Encoder = TypeVar("Encoder")
EarlierRun: TypeAlias = Mapping[str, Any]
"""The entries of a run's `model.json`. It is empty if there is no such run."""


def find_earlier_run(
    folder: Path | None, data: Mapping[str, object], accepts: Callable[[EarlierRun], bool] = lambda run: True
) -> EarlierRun:
    """Return the first run in a folder that has these fingerprints of its data, and that `accepts` agrees to."""

    def is_wanted(run: EarlierRun) -> bool:
        return has_data(run, data) and "config" in run and accepts(run)

    found = next(filter(is_wanted, earlier_descriptions(folder) if folder else []), {})
    # Where the hosts share no disk, only one of them has the run.
    return broadcast_json(found, choose_main_process(newest_step(folder) if folder else 0))


def has_data(run: EarlierRun, data: Mapping[str, object]) -> bool:
    """Return whether a run's `data` has these entries. One that it lacks counts as None."""
    return all(run.get("data", {}).get(name) == value for name, value in data.items())


def has_settings(run: EarlierRun, config: TreeConfig, recipe: Recipe, unknown: Collection[str]) -> bool:
    """Return whether a run has these settings, apart from the `unknown` ones, which are still to be chosen."""
    wanted = json.loads(json.dumps(asdict(config) | vars(recipe), default=repr))
    skipped = {*unknown, "epochs"}  # More epochs extend a run.
    if not isinstance(recipe.optimizer, str):
        skipped.add("optimizer")
    saved = run["config"] | run.get("recipe", {})
    compared = (wanted.keys() & saved.keys()) - skipped
    return run["epochs"] <= recipe.epochs and all(saved[name] == wanted[name] for name in compared)


def pinned_encoder(encoder: Encoder, folder: Path | None) -> Encoder | str:
    """Return the name of an encoder on the Hub, at the commit that a run in the folder recorded if there is one."""
    if not is_pretrained(encoder):
        return encoder
    recorded = find_earlier_run(folder, {}, lambda run: run["config"].get("encoder") == encoder).get("pretrained")
    if not recorded or recorded["revision"].startswith(FOLDER_REVISION):
        return encoder
    return f"{recorded['name']}@{recorded['revision']}"
