"""Keep two jobs from writing in one model folder."""

import errno
import os
from pathlib import Path

from drnn_jax.errors import InputError
from drnn_jax.store.buckets import in_bucket, upload

_LOCK = ".lock"
_CLAIM = ".claim"
LOCK_FILES = (_LOCK, _CLAIM)

_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


class FolderLock:
    """A lock on a model folder, which refuses a second job.

    Buckets and some network file systems have no locks. Refusing the second job by a marker file would not do there,
    because a killed job would leave its marker behind and block its own restart. So the latest job claims the folder,
    and an earlier one stops before it next saves.
    """

    def __init__(self, folder: Path) -> None:
        import filelock  # Opening a model never needs it, and it imports asyncio.

        self._folder = folder
        self._job = os.urandom(16).hex()
        self._has_lock = False
        if in_bucket(folder):
            return
        self._lock = filelock.FileLock(folder / _LOCK)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            remedy = "Wait for it to end, or choose another `folder`."
            raise InputError(f"another job is training here. {remedy}", folder) from None
        except (OSError, NotImplementedError) as error:  # Older versions of filelock raise the second for ENOSYS.
            if isinstance(error, OSError) and error.errno not in _LOCKS_UNSUPPORTED:
                raise
        self._has_lock = self._lock.is_locked  # That attribute differs between threads.

    def claim(self) -> None:
        """Record that this job now writes in the folder, if the file system has no locks."""
        if in_bucket(self._folder):
            upload(self._folder / _CLAIM, self._job.encode())
        elif not self._has_lock:
            (self._folder / _CLAIM).write_text(self._job)

    def check(self) -> None:
        """Raise InputError if a later job has claimed the folder."""
        if not self._has_lock and (self._folder / _CLAIM).read_text() != self._job:
            remedy = "Give each job its own `folder`."
            raise InputError(f"another job has begun to train here, so this one stops. {remedy}", self._folder)

    def close(self) -> None:
        """Release the lock."""
        if self._has_lock:
            self._lock.release()
