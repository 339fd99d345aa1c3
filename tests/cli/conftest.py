from pathlib import Path

import pytest

from drnn_jax.cli.main import main

GOLD = "a b\t(and a b)\n\nc\t(f 語)\n"


@pytest.fixture
def drnn(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds `gold.txt`, and return its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    Path("gold.txt").write_text(GOLD, "utf-8")

    def drnn(command):
        status = 0
        try:
            main(command.split() if isinstance(command, str) else command)
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return drnn
