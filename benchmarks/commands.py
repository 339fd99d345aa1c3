"""Whole commands as users feel them: in a new process, with reading, compiling, evaluating and saving."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.settings import Settings
from drnn_jax.diagnostics.timing import Rate, elapsed_seconds, ratio

DRNN = (sys.executable, "-m", "drnn_jax")


def run(data: Path, settings: Settings) -> dict[str, Any]:
    """Seconds of each command, on ATIS. A first call has an empty compilation cache, and a second one finds it full."""
    with TemporaryDirectory() as scratch:
        atis = data / "atis"
        results = {}
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}

        def call(*command: object) -> int:
            line = list(map(str, command))
            subprocess.run(line, input=b"flight to ci0\n", env=environment, capture_output=True, check=True)
            return 1

        train = partial(call, *DRNN, "tree", "train", atis / "train.txt", "--dev", atis / "dev.txt", "--out")
        predict = partial(call, *DRNN, "tree", "predict", f"{scratch}/first")
        for name, command in {
            "train_first": partial(train, f"{scratch}/first"),
            "train_second": partial(train, f"{scratch}/second"),
            "predict_test_first": partial(predict, atis / "test.txt"),
            "predict_test_second": partial(predict, atis / "test.txt"),
        }.items():
            results[f"{name}_seconds"] = elapsed_seconds(command)

        quick = {"import": partial(call, sys.executable, "-c", "import jax, flax.linen")}
        rates = settings.rates(quick | {"predict_one": predict, "help": partial(call, *DRNN, "--help")})
    seconds = {f"{name}_seconds": Rate.of([1 / sample for sample in rate.samples]) for name, rate in rates.items()}
    ratios = {f"{name}_vs_import": ratio(rates["import"], rates[name]) for name in ("predict_one", "help")}
    return results | seconds | ratios
