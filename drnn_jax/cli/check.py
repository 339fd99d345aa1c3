"""`drnn check`."""

import shlex
import sys
from collections.abc import Mapping
from json import dumps
from typing import Any

import drnn_jax
from drnn_jax.cli.flags import Json
from drnn_jax.runtime import tune_process


def check(*, only: tuple[str, ...] = (), json: Json = False) -> None:
    """Run tiny models on this machine's devices, and compare the results with a float32 reference on the CPU.

    The exit status is 1 if any check fails. The output is then a complete bug report.

    Args:
        only: Run only the checks whose names contain one of these words, such as: bfloat16 trees/bits.
    """
    tune_process()
    report = drnn_jax.run_checks(only)
    print(dumps(report) if json else _format_report(report), flush=True)
    if report["failed"]:
        sys.exit(1)


def format_environment(environment: Mapping[str, Any]) -> str:
    """Write one line for each part of `describe_environment()`."""
    lines = []
    for name, value in environment.items():
        if isinstance(value, dict):
            value = " ".join(f"{variable}={shlex.quote(setting)}" for variable, setting in value.items())
        lines.append(f"{name:<11}{value or 'none'}")
    return "\n".join(lines)


def _format_report(report: Mapping[str, Any]) -> str:
    checks = report["checks"]
    width = max(len(row["name"]) for row in checks)
    lines = [format_environment(report["environment"]), ""]
    lines.append(f"{'check':<{width}}  result    error    limit  seconds  note")
    for row in checks:
        result = "ok" if row["passed"] else "FAILED"
        error, limit = ("-" if row[name] is None else f"{row[name]:.1e}" for name in ("error", "limit"))
        cells = f"{row['name']:<{width}}  {result:<6}  {error:>7}  {limit:>7}  {row['seconds']:7.1f}  {row['note']}"
        lines.append(cells.rstrip())
    # One cause, such as a missing driver, can fail every check, so each kind of exception is shown once.
    for row in {row["note"]: row for row in checks if "traceback" in row}.values():
        lines += ["", f"{row['name']}:", row["traceback"].rstrip()]
    return "\n".join([*lines, "", f"{report['passed']} passed, {report['failed']} failed"])
