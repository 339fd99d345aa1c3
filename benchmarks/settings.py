"""What one run of the benchmarks measures, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from drnn_jax.diagnostics.timing import Rate, Work, measure_rates


@dataclass(frozen=True)
class Settings:
    """The options of one run. `python -m benchmarks --help` describes each of them."""

    precision: Literal["float32", "bfloat16"] = "float32"
    batch: int | None = None
    tile: int | None = None
    seconds: float = 1.0
    repeats: int = 5
    search: bool = True
    plots: Path = Path("plots")
    torch_compile: bool = False

    @property
    def torch_modes(self) -> dict[str, bool]:
        """The name of each mode in which the PyTorch baselines are tried, and whether it is compiled."""
        return {"eager": False, "compiled": True} if self.torch_compile else {"eager": False}

    def rates(self, contenders: Mapping[str, Work]) -> dict[str, Rate]:
        """Time the contenders in alternation."""
        return measure_rates(contenders, self.seconds, self.repeats)

    def fastest(self, forms: Mapping[str, Work]) -> tuple[str, Work]:
        """Return the name and the work of the form that wins a short trial."""
        rates = measure_rates(forms, self.seconds / 2, repeats=2)
        best = max(rates, key=lambda name: rates[name].high)
        return best, forms[best]
