import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_pure_model_gives_the_same_results_with_parameters_sharded_over_explicit_axes():
    command = [sys.executable, "-m", "tests.decoder.sharded"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
