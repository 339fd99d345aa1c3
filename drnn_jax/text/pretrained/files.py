"""Find a pretrained model's files, in a folder or on the Hugging Face Hub. This module imports no JAX.

Only three files are ever fetched or read, and none of them can hold code.
"""

import hashlib
from pathlib import Path

from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra

CONFIG, TOKENISER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"

_REMEDIES = {
    CONFIG: "Name a model that the `transformers` library saved.",
    TOKENISER: "Choose another model, or write that file into a folder with the model, by "
    "transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER).",
    WEIGHTS: "Pickled weights, such as pytorch_model.bin, are never read, because they can run code. If you trust "
    "them, convert them with transformers.AutoModel.from_pretrained(NAME).save_pretrained(FOLDER).",
}


class ModelFiles:
    """The files of one model. All the files that come from the Hub come from the same commit."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._revision = name, revision
        self._folder = Path(name) if name and Path(name).is_dir() else None
        if self._folder and revision:
            raise InputError(f"{name} is a folder, which has no revisions. Leave `revision` out.")

    def path(self, file: str) -> Path:
        """Return the path of a file, after downloading it if necessary."""
        path = self._folder / file if self._folder else self._download(file)
        if path is None or not path.is_file():
            raise InputError(f"{self.name} has no {file}. {_REMEDIES[file]}")
        return path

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
        with self.path(WEIGHTS).open("rb") as weights:
            return "sha256:" + hashlib.file_digest(weights, "sha256").hexdigest()

    def _download(self, file: str) -> Path | None:
        hub, errors = import_extra("huggingface_hub"), import_extra("huggingface_hub.errors")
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
            raise InputError(f"{self.name} has no revision {self._revision!r}. Check `revision`.") from error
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
