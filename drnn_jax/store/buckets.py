"""Model folders in buckets, through `epath`, and the operations on whole folders that differ there.

A bucket writes each file atomically, but can neither lock, append nor rename a folder. So a folder there has a seal:
one file that is copied last and deleted first. Without its seal, a folder counts as absent.
"""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from drnn_jax.errors import InputError

CHECKPOINT_SEAL = "model/_METADATA"
MODEL_SEAL = "model.json"


def bucket_path(url: str) -> Path:
    """Return a URL as an `epath.Path`, which has the methods of `Path` that read, and check that it can be reached."""
    try:
        from etils import epath

        path = epath.Path(url)
        path.exists()
    except KeyError:  # `epath` looks the scheme up.
        raise InputError("this kind of URL is unknown. Give a local folder, or one in gs:// or s3://.", url) from None
    except ImportError as error:
        remedy = 'Run pip install "etils[epath]" and its driver: gcsfs for gs://, or s3fs for s3://.'
        raise InputError(f"a library for this bucket is missing ({error}). {remedy}", url) from error
    except Exception as error:  # Each driver has errors of its own.
        raise InputError(f"this cannot be reached ({error}). Check its name and your credentials.", url) from error
    return cast(Path, path)


def in_bucket(path: Path) -> bool:
    """Return whether a path came from `bucket_path`."""
    return not isinstance(path, Path)


def is_whole(folder: Path, seal: str) -> bool:
    """Return whether a folder that is only ever moved into place has arrived."""
    return (folder / seal).exists() if in_bucket(folder) else folder.is_dir()


def children(folder: Path) -> list[Path]:
    """Return the entries of a folder, which need not exist."""
    # A bucket may list a placeholder for the folder itself.
    return [child for child in folder.iterdir() if child != folder] if folder.is_dir() else []


def file_names(folder: Path) -> list[str]:
    """Return the relative paths of all the files under a folder, with the seals last."""
    names = []
    for child in children(folder):
        names += [f"{child.name}/{name}" for name in file_names(child)] if child.is_dir() else [child.name]
    return sorted(names, key=lambda name: (name == MODEL_SEAL, name.endswith(CHECKPOINT_SEAL)))


def upload(path: Path, content: bytes) -> None:
    """Write a file in a bucket."""
    try:
        path.write_bytes(content)
    except Exception as error:  # Each driver has errors of its own.
        raise OSError(errno.EIO, str(error), str(path)) from error


def upload_folder(source: Path, target: Path) -> None:
    """Copy a folder's files into a bucket."""
    for name in file_names(source):
        upload(target / name, (source / name).read_bytes())


def move_folder(source: Path, target: Path) -> None:
    """Rename a folder. After a kill, at least one of the two is whole."""
    if in_bucket(source):
        upload_folder(source, target)
        delete_folder(source)
    else:
        source.rename(target)


def delete_folder(folder: Path) -> None:
    """Delete a folder, if it exists."""
    if in_bucket(folder):
        for name in reversed(file_names(folder)):
            (folder / name).unlink(missing_ok=True)
    else:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def local_copy(folder: Path) -> Iterator[Path]:
    """Yield a temporary copy of a folder in a bucket, or a local folder itself."""
    if not in_bucket(folder):
        yield folder
        return
    with TemporaryDirectory() as temporary:
        for name in file_names(folder):
            copy = Path(temporary, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes((folder / name).read_bytes())
        yield Path(temporary)
