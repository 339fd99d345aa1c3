"""List the checks of `drnn check`, run them, and gather their results."""

import logging
import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax

from drnn_jax.diagnostics import comparisons
from drnn_jax.diagnostics.comparisons import Comparison, Mismatch
from drnn_jax.diagnostics.environment import describe_environment
from drnn_jax.diagnostics.specimens import OrderSpecimen, Specimen, TreeSpecimen
from drnn_jax.engines.native.library import native_status
from drnn_jax.errors import InputError
from drnn_jax.hardware import NO_GPU

log = logging.getLogger(__name__)

_Compare = Callable[[Any], Comparison]  # It takes a specimen of its own family.

# Each model's checks, beside that of its float32 gradient.
_TREE_CHECKS: dict[str, dict[str, _Compare]] = {
    "bits": {
        "greedy": comparisons.tree_search,
        "beam": partial(comparisons.tree_search, beam=3),
        "native-greedy": comparisons.native_search,
        "native-beam": partial(comparisons.native_search, beam=3),
        "samples": comparisons.tree_samples,
        "likelihood": comparisons.tree_likelihood,
        "bfloat16-gradient": comparisons.bfloat16_gradient,
        "save": comparisons.tree_saving,
        "export": comparisons.tree_export,
    },
    "width-token": {"greedy": comparisons.tree_search, "bfloat16-gradient": comparisons.bfloat16_gradient},
    "tokens": {"greedy": comparisons.tree_search},
    "left-right": {"greedy": comparisons.tree_search},
    "sequence": {"greedy": comparisons.tree_search},
    "pretrained": {
        "grammar": partial(comparisons.tree_search, with_grammar=True),
        "native-grammar": partial(comparisons.native_search, with_grammar=True),
    },
}
_ORDER_CHECKS: dict[str, dict[str, _Compare]] = {
    "base": {"beam": comparisons.order_beam, "resume": comparisons.order_resuming},
    "fragment": {"beam": comparisons.order_beam},
    "gru": {
        "beam": comparisons.order_beam,
        "greedy": comparisons.order_greedy,
        "samples": comparisons.order_samples,
        "export": comparisons.order_export,
    },
    "context": {"beam": comparisons.order_beam, "bfloat16-gradient": comparisons.bfloat16_gradient},
}


def run_checks(only: Sequence[str] = ()) -> dict[str, Any]:
    """Run tiny models on the default devices, and compare their results with a float32 reference on the CPU.

    The checks cover both families, every topology, precision and search, and saving, resuming and exporting. They
    need no data and no network. A check that raises an exception fails, and the others still run.

    Args:
        only: Run only the checks whose names contain one of these strings, such as `"bfloat16"` or `"trees/bits"`.

    Returns:
        The object that `drnn check --json` prints. It has the counts `passed` and `failed`, a list of `checks`, and
        the `environment`. A check has a `name`, `passed`, its `error` and the `limit` of that, a `note` and `seconds`.
        One that raised an exception also has its `traceback`.

    Example:
        >>> report = run_checks(["matrix-product"])
        >>> report["passed"], report["failed"]
        (1, 0)
    """
    checks = _list_checks()
    only = [only] if isinstance(only, str) else only
    for part in only:
        if not any(part in name for name in checks):
            raise InputError(f"`only` names {part!r}, which matches no check. The checks are {', '.join(checks)}.")
    names = [name for name in checks if not only or any(part in name for part in only)]
    is_cpu_unwanted = _keep_cpu_available()
    environment = describe_environment()
    if is_cpu_unwanted and environment.get("backend", "").startswith("cpu"):
        raise InputError(NO_GPU)  # The checks would pass on the CPU, and say nothing about a GPU.
    rows = []
    for number, name in enumerate(names, 1):
        log.info("Check %d of %d: %s", number, len(names), name)
        with _quiet_training():
            rows.append(_run_check(name, checks[name]))
    passed = sum(row["passed"] for row in rows)
    return {"passed": passed, "failed": len(rows) - passed, "checks": rows, "environment": environment}


def _list_checks() -> dict[str, Callable[[], Comparison]]:
    """Name every check. The checks of one model share its specimen, and so its training and its reference."""
    checks: dict[str, Callable[[], Comparison]] = {"device/matrix-product": comparisons.matrix_product}
    for family, specimen, models in (("trees", TreeSpecimen, _TREE_CHECKS), ("reorder", OrderSpecimen, _ORDER_CHECKS)):
        make_specimen = cache(specimen)
        for model, particular in models.items():
            for name, compare in ({"float32-gradient": comparisons.float32_gradient} | particular).items():
                checks[f"{family}/{model}/{name}"] = partial(_compare, compare, make_specimen, model)
    if native_status().problem:  # That engine is optional, and the environment says why it is missing.
        return {name: check for name, check in checks.items() if "/native-" not in name}
    return checks


def _compare(compare: _Compare, make_specimen: Callable[[str], Specimen], model: str) -> Comparison:
    return compare(make_specimen(model))


def _run_check(name: str, check: Callable[[], Comparison]) -> dict[str, Any]:
    start = time.perf_counter()
    row: dict[str, Any] = {"name": name, "passed": False, "error": None, "limit": None}
    try:
        error, limit, note = check()
        if math.isfinite(error):
            row |= {"passed": error <= limit, "error": error, "limit": limit, "note": note}
        else:
            row |= {"limit": limit, "note": f"the error is {error}: {note}"}  # JSON has no NaN.
    except Mismatch as mismatch:
        row["note"] = str(mismatch)
    except Exception as exception:
        summary = traceback.format_exception_only(exception)[0].splitlines()[0]
        row |= {"note": summary, "traceback": traceback.format_exc()}
    return row | {"seconds": time.perf_counter() - start}


def _keep_cpu_available() -> bool:
    """Add the CPU, for the reference, after the platforms that `JAX_PLATFORMS` names. Return whether it was missing."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if not platforms or "cpu" in platforms.split(","):
        return False
    jax.config.update("jax_platforms", f"{platforms},cpu")
    return True


@contextmanager
def _quiet_training() -> Iterator[None]:
    logger = logging.getLogger("drnn_jax")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
