"""Find what the run in a folder chose when it began, so that it resumes with the same choices.

A new run chooses some options from its data, and takes the newest commit of a pretrained encoder. Either may come out
differently by the time that the run resumes.
"""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.nn.pretrained.files import FOLDER_REVISION
from drnn_jax.training.cluster import broadcast_json, choose_main_process
from drnn_jax.training.run_folder import earlier_descriptions, newest_step

Encoder = TypeVar("Encoder")

_ENTRIES = ("config", "data", "pretrained")


def find_earlier_run(folder: Path | None, data: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `config` and `data` of a run in the folder that has this data and these settings, or else nothing."""
    wanted = json.loads(json.dumps(settings, default=repr))
    epochs = wanted.pop("epochs", math.inf)  # More of them extend a run.

    def is_same(run: Mapping[str, Any]) -> bool:
        saved = run["config"] | run.get("recipe", {})
        has_settings = all(saved.get(name, value) == value for name, value in wanted.items())
        has_data = all(run.get("data", {}).get(name) == value for name, value in data.items())
        return has_settings and has_data and run["epochs"] <= epochs

    return _find(folder, is_same)


def pinned_encoder(encoder: Encoder, folder: Path | None) -> Encoder | str:
    """Return the name of an encoder on the Hub, at the commit that a run in the folder recorded if there is one."""
    if not is_pretrained(encoder):
        return encoder
    recorded = _find(folder, lambda run: run["config"].get("encoder") == encoder).get("pretrained")
    if not recorded or recorded["revision"].startswith(FOLDER_REVISION):
        return encoder
    return f"{recorded['name']}@{recorded['revision']}"


def _find(folder: Path | None, accepts: Callable[[Mapping[str, Any]], bool]) -> dict[str, Any]:
    runs = earlier_descriptions(folder) if folder else []
    found = next((run for run in runs if "config" in run and accepts(run)), {})
    entries = {name: found[name] for name in _ENTRIES if name in found}
    # Where the hosts share no disk, only one of them has the run.
    return broadcast_json(entries, choose_main_process(newest_step(folder) if folder else 0))
