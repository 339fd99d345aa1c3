"""Find a data file: in the user's folder, or else at its public address, by checksum."""

import gzip
from pathlib import Path

import pooch

import drnn_jax as drnn

REGISTRY = Path(__file__).with_name("registry.txt")


def locate(data: Path | None, name: str, registry: Path = REGISTRY) -> Path:
    """The file `name` under `data`, gzipped or not. Without `data`, a copy that is downloaded once and then cached."""
    store = pooch.create(pooch.os_cache("drnn-jax-data"), base_url="", env="DRNN_DOWNLOADS")
    store.load_registry(registry)
    address = store.urls.get(name)
    rebuild = "It is derived by parsing or aligning, so it cannot be downloaded: docs/data.md says how to rebuild it"
    if data is not None:
        found = next((path for path in (data / name, data / f"{name}.gz") if path.is_file()), None)
        if found:
            return found
        remedy = f"Get it from {address}, or leave out --data to have it downloaded" if address else rebuild
        raise drnn.InputError(f"there is no such file, gzipped or not. {remedy}.", data / name)
    if address is None:
        raise drnn.InputError(f"{rebuild}. Then name the folder that holds {Path(name).parts[0]}/ with --data.", name)
    try:
        return Path(store.fetch(name))
    except (OSError, ValueError) as error:
        cause = "it does not have the expected checksum" if isinstance(error, ValueError) else type(error).__name__
        remedy = f"Get it from {address}, save it as DIR/{name}, and give --data DIR."
        raise drnn.InputError(f"the download failed ({cause}). {remedy}", name) from None


def read_lines(path: Path) -> list[str]:
    """The lines of a file that `locate` found."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as stream:
            return [line.removesuffix("\n") for line in stream]
    except (UnicodeDecodeError, EOFError):
        raise drnn.InputError("this is damaged, or is not UTF-8 text. Get it again.", path) from None
