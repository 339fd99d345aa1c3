import pytest


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Write text or bytes to a file, in place of the last one of that name, and return its path."""
    folder = tmp_path_factory.mktemp("files")

    def save(content, name="file.txt"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save
