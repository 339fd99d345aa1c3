"""Find a pretrained model's files, in a folder or on the Hugging Face Hub.

Only the config, the tokenizer and the safetensors weights are ever fetched or read, and none of them can hold code.
"""

import hashlib
import json
from pathlib import Path

from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"

FOLDER_REVISION = "sha256:"
"""How the revision of a model in a folder begins."""

_REMEDIES = {
    CONFIG: "Name a model that the `transformers` library saved.",
    TOKENIZER: "Choose another model, or write that file into a folder with the model, by "
    "transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER).",
    WEIGHTS: "Pickled weights, such as pytorch_model.bin, are never read, because they can run code. If you trust "
    "them, convert them with transformers.AutoModel.from_pretrained(NAME).save_pretrained(FOLDER).",
}


class ModelFiles:
    """The files of one model. All the files that come from the Hub come from the same commit.

    The name of a model on the Hub may end in `@REVISION`.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        if "@" in name and not Path(name).is_dir():
            if revision:
                raise InputError(f"{name} names a revision already. Leave `revision` out.")
            name, _, revision = name.rpartition("@")
        self.name = name
        self._revision = revision or None
        self._folder = Path(name) if name and Path(name).is_dir() else None
        if self._folder and revision:
            raise InputError(f"{name} is a folder, which has no revisions. Leave the revision out.")

    def path(self, file: str) -> Path:
        """Return the path of a file, after downloading it if necessary."""
        path = self._find(file)
        if path is None:
            remedy = _REMEDIES.get(file, f"Its {_SHARD_INDEX} lists that file, so download or save the model again.")
            raise InputError(f"{self.name} has no {file}. {remedy}")
        return path

    def weights(self) -> list[Path]:
        """Return the file of weights, or all its shards if the model was saved in several."""
        # Offline, the Hub's client fails on a file that it has not seen, so ask first for the usual one.
        if self._find(WEIGHTS) or not self._find(_SHARD_INDEX):
            return [self.path(WEIGHTS)]
        text = self.text(_SHARD_INDEX)
        try:
            shards = sorted(set(json.loads(text)["weight_map"].values()))
            if not shards or any(Path(shard).name != shard for shard in shards):
                raise ValueError("it must name files in the model's own folder")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(self.path(_SHARD_INDEX), error) from error
        return [self.path(shard) for shard in shards]

    def text(self, file: str) -> str:
        """Return the contents of a text file."""
        path = self.path(file)
        try:
            return path.read_text("utf-8")
        except (OSError, UnicodeDecodeError) as error:
            raise damaged(path, error) from error

    def revision(self) -> str:
        """Return the commit on the Hub or, for a folder, a digest of the weights."""
        if not self._folder:
            return self.path(CONFIG).parent.name
        digest = hashlib.sha256()
        for path in self.weights():
            with path.open("rb") as weights:
                hashlib.file_digest(weights, lambda: digest)
        return FOLDER_REVISION + digest.hexdigest()

    def _find(self, file: str) -> Path | None:
        path = self._folder / file if self._folder else self._download(file)
        return path if path and path.is_file() else None

    def _download(self, file: str) -> Path | None:
        hub = import_extra("huggingface_hub")
        errors = import_extra("huggingface_hub.errors")
        try:
            path = Path(hub.hf_hub_download(self.name, file, revision=self._revision))
        except errors.GatedRepoError as error:
            remedy = "Accept its terms on the Hugging Face Hub, and set HF_TOKEN to your access token."
            raise InputError(f"{self.name} is a gated model. {remedy}") from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise InputError(
                f"{self.name!r} is neither a folder nor a model on the Hugging Face Hub. Check its spelling; a name "
                "looks like sentence-transformers/all-MiniLM-L6-v2. For a private model, set HF_TOKEN."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise InputError(
                f"{self.name} has no revision {self._revision!r}. Give a branch, tag or commit."
            ) from error
        except errors.LocalEntryNotFoundError as error:
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            cause = f"answered with status {status}" if status else "cannot be reached"
            raise InputError(
                f"{self.name} is neither a built-in encoder nor a folder, its {file} has not been downloaded, and the "
                f"Hugging Face Hub {cause}. "
                "Check the name, the network and HF_HUB_OFFLINE, or name a folder that holds the model."
            ) from error
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # The HTTP client depends on the version, and its errors have no common base.
            remedy = "Check the network and the free disk space, and try again."
            raise InputError(f"the download of {file} from {self.name} failed ({error}). {remedy}") from error
        self._revision = path.parent.name  # The cache keeps each commit's files in a folder of that name.
        return path


def damaged(path: Path, error: Exception) -> InputError:
    """Return the error for a file that cannot be parsed."""
    return InputError(f"the file cannot be read ({error}). Delete it, and download or save the model again.", path)
