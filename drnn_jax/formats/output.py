"""Write output files atomically, so that a failure never damages the file that was there before."""

import errno
import gzip
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from drnn_jax.formats.lines import File, is_gzipped

_OPEN_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def write_files(contents: Mapping[File, str | bytes]) -> None:
    """Write each path's content. No file is replaced until all the new contents are on disk.

    A symbolic link is followed, and a replaced file keeps its permissions and, where the system allows, its owner.
    Devices, pipes and `-`, which is standard output, are written directly.
    Text is encoded as UTF-8, and is gzipped if the name ends in `.gz`.
    """
    temporaries: dict[File, Path] = {}
    try:
        for path, content in contents.items():
            data = _encode(content, path) if isinstance(content, str) else content
            with _errors_about(path):
                if is_stream(path):
                    _write_stream(path, data)
                    continue
                target = Path(os.path.realpath(path))
                # A rename is atomic only within one file system, so the temporary file goes beside its target.
                temporaries[path] = target.with_name(f".drnn-{secrets.token_hex(8)}.tmp")
                _write_replacement(temporaries[path], target, data)
        for path, temporary in temporaries.items():
            with _errors_about(path):
                os.replace(temporary, os.path.realpath(path))
    finally:
        for temporary in filter(os.path.exists, temporaries.values()):
            temporary.unlink()


def is_stream(path: File) -> bool:
    """Return whether the path is standard output, a device, a pipe or an open descriptor such as `/dev/stdout`."""
    if os.fspath(path) == "-" or _OPEN_DESCRIPTOR.fullmatch(os.path.abspath(path)):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _encode(text: str, path: File) -> bytes:
    data = text.encode("utf-8", "backslashreplace")
    return gzip.compress(data) if is_gzipped(path) else data


def _write_stream(path: File, data: bytes) -> None:
    if os.fspath(path) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    # Append, because `/dev/stdout` may stand for a file that the shell opened with `>>`.
    with open(path, "ab") as stream:
        stream.write(data)


def _write_replacement(temporary: Path, target: Path, data: bytes) -> None:
    if target.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if target.exists() and not os.access(target, os.W_OK):  # A rename would ignore the file's write protection.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with open(temporary, "xb") as stream:
        if target.exists():
            _copy_owner(target, temporary)  # This comes first, because a change of owner can clear permission bits.
            shutil.copymode(target, temporary)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def _copy_owner(target: Path, temporary: Path) -> None:
    """Give the new file the old one's group and owner, as far as this user may."""
    if not hasattr(os, "chown"):  # Windows
        return
    old = target.stat()
    # The two are changed separately, because any member of a group may set it, but only root may give a file away.
    with suppress(OSError):
        os.chown(temporary, -1, old.st_gid)
    with suppress(OSError):
        os.chown(temporary, old.st_uid, -1)


@contextmanager
def _errors_about(path: File) -> Iterator[None]:
    """Make an error name the caller's path, instead of the temporary file or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
