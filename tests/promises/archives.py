"""`format-N.zip` holds tiny models as format N saved them: `finished/NAME` and `unfinished/NAME`."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

_UNPACKED = tempfile.TemporaryDirectory(prefix="drnn-models-")  # It is deleted when the process ends.


def archive(version):
    return Path(__file__).with_name(f"format-{version}.zip")


@cache
def saved_models(version, kind="finished"):
    """The folder of a format's finished or unfinished models. All tests share it, so copy a model to change it."""
    folder = Path(_UNPACKED.name, str(version))
    if not folder.exists():
        shutil.unpack_archive(archive(version), folder)
    return folder / kind
