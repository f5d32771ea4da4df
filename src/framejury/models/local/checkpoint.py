"""Finding a model's files, and naming their exact contents, without loading them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from framejury.files import file_sha256
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest
from framejury.schemas.settings import Model

# The commit of each default model, so that a figure does not move when its publisher updates it.
PINNED = {
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_MODEL_FILES = (
    "*.safetensors",
    "*config.json",
    "*.index.json",
    "*token*",
    "vocab*",
    "merges.txt",
    "*.model",
    "chat_template.*",
)


@dataclass(frozen=True)
class Checkpoint:
    name: str  # for messages and signatures
    source: str  # a hub id, or an absolute folder
    is_folder: bool
    revision: str  # the hub's commit, or a hash of the folder's files
    config: dict[str, Any]
    offline: bool

    def __str__(self) -> str:
        return f"{self.name}@{self.revision[:8]}"

    @property
    def sees_images(self) -> bool:
        return "vision_config" in self.config

    @property
    def encoder_decoder(self) -> bool:
        return bool(self.config.get("is_encoder_decoder"))

    @property
    def model_type(self) -> str | None:
        return self.config.get("model_type")

    @property
    def classifies(self) -> bool:
        return any(kind.endswith("ForSequenceClassification") for kind in self.config.get("architectures") or [])

    @property
    def entailment_labels(self) -> tuple[int | None, int | None, int | None]:
        """A classifier's outputs for entailment, neutral and contradiction. Their order differs between models."""
        names = {str(name).lower().replace("-", "_"): int(n) for n, name in self.config.get("id2label", {}).items()}
        if names.keys() == {"entailment", "not_entailment"}:
            return names["entailment"], names["not_entailment"], None
        if names.keys() == {"entailment", "neutral", "contradiction"}:
            return names["entailment"], names["neutral"], names["contradiction"]
        raise InputError(
            f"{self.name} is a classifier with the labels {', '.join(list(names)[:5]) or 'of its own'}. A judge needs "
            "entailment, neutral and contradiction. If they are those, name them in 'id2label' of its config.json."
        )

    def check_unchanged(self) -> None:
        if self.is_folder and _folder_hash(Path(self.source)) != self.revision:
            raise InputError(f"{self.name}: its files changed during the run. Run it again.")


def find(model: Model, source: str, offline: bool) -> Checkpoint:
    """A folder, if there is one of that name, else a hub model. At most its config is fetched."""
    folder = Path(source).expanduser()
    if is_folder := bool(source) and folder.is_dir():
        if model.revision:
            raise InputError(f"{model.name} is a folder, which has no revisions. Remove 'revision'.")
        if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
            raise InputError(
                f"{model.name}: {folder} needs config.json and .safetensors weights. "
                "Write them with save_pretrained(), after merging any adapter."
            )
        source, revision, path = str(folder.resolve()), _folder_hash(folder), folder / "config.json"
    else:
        path = _hub_config(model, source, offline)
        revision = path.parent.name  # the cache keeps each commit in a folder of that name
    try:
        return Checkpoint(model.name, source, is_folder, revision, dict(json.loads(path.read_bytes())), offline)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a model's config ({error}). Copy or download it again.") from None


def _hub_config(model: Model, repo: str, offline: bool) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = model.revision or PINNED.get(repo)
    try:
        cached = try_to_load_from_cache(repo, "config.json", revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repo, "config.json", revision=revision, local_files_only=offline))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        if offline:
            cause = "is not in the Hugging Face cache. Check the name, or run once without --offline"
        else:
            cause = (
                f"could not be fetched from the Hugging Face hub ({type(error).__name__}). "
                "Check the name, the revision and the network; a gated model needs `hf auth login`"
            )
        raise InputError(f"{model.name}: '{repo}' is not a folder, and {cause}.") from None


def _folder_hash(folder: Path) -> str:
    files = {path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}
    return digest({path.name: weights_sha256(path) for path in files})


def weights_sha256(path: Path) -> str:
    """`file_sha256`, remembered: a large file is read once, and again only after it is written to."""
    stat = path.stat()
    stamp = digest([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    note = user_cache_path("framejury") / "weights" / stamp
    with suppress(OSError):
        if len(known := note.read_text()) == 64:  # shorter if its writer was killed
            return known
    value = file_sha256(path)
    if stat.st_size > 2**24:
        with suppress(OSError):  # a read-only home costs time, not the run
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(value)
    return value
