"""The checksum of the C++ sources, by which a library that was built from other ones is noticed.

`setup.py` and the Makefile run this file by itself, so it imports nothing of the package.
"""

import zlib
from pathlib import Path


def source_checksum() -> int:
    """Return the checksum of the sources as they are now."""
    paths = sorted(Path(__file__).with_name("src").iterdir())
    return zlib.crc32(b"".join(path.read_bytes() for path in paths if path.suffix in (".cpp", ".h", ".inc")))


if __name__ == "__main__":
    print(source_checksum())
