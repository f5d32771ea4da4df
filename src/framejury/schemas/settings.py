"""The settings of a run. The command line, a TOML file and Python all arrive here."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    DirectoryPath,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from framejury.schemas.errors import InputError, explain, suggest
from framejury.schemas.precision import EitherSpelling
from framejury.schemas.versions import NEWEST

BATCH_DISCOUNT = 0.5
DEFAULT_FRAMES = 8
MAX_FRAMES = 256
SENTENCES = "sentences"  # as a decomposer: take each sentence as one fact, and call no model
CLAUSES = "clauses"  # the same, but split a sentence by rule where that is safe

Format = Literal[
    "jsonl", "json", "csv", "xlsx", "parquet", "lines", "id-tab-text", "text-folder",
    "coco", "activitynet", "progresscaptioner", "vista", "ego4d-hcap", "summscreen3d",
    "dream1k", "video-chatgpt", "vdc", "capability",
    "msr-vtt", "vatex", "youcook2", "charades", "karpathy", "tvc", "lmms-eval",
]  # fmt: skip

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]

# `params` are keyed and published, so nothing secret or managed by framejury may pass through them.
_SECRET = re.compile(r"(^|[_-])((api)?key|secret|password|token|credentials|headers|url|authorization)$", re.IGNORECASE)
# litellm takes hundreds of arguments, and some choose a server, a key or a logging service. These choose none.
_PARAMS = (
    "top_p", "top_k", "min_p", "typical_p", "seed", "stop", "frequency_penalty", "presence_penalty",
    "repetition_penalty", "repeat_penalty", "repeat_last_n", "logit_bias", "min_tokens", "reasoning_effort",
    "reasoning", "verbosity", "thinking", "think", "output_config", "speed", "service_tier", "inference_geo",
    "safety_settings", "media_resolution", "chat_template_kwargs", "num_ctx", "num_predict", "keep_alive",
    "api_version", "extra_body",
)  # fmt: skip
# In `extra_body`, these would replace what the cache key says was asked, or tell a proxy to call another server.
_MANAGED = re.compile(
    r"model|models|messages|contents|n|best_of|stream|response_format|max_(completion_|output_)?tokens|temperature"
    r"|api_base|model_list|fallbacks|user_config|mock_response"
)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], place: str = "Settings") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{place}: {explain(error, [*cls.model_fields, *Model.model_fields])}") from None


class Model(Strict):
    """One judge: a name, or a `[[models]]` table."""

    name: Annotated[str, Field(min_length=1)]
    label: str | None = None
    api_base: str | None = None
    api_key_env: VariableName | None = None
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    params: dict[str, JsonValue] = {}
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    input_price: NonNegativeFloat | None = None  # USD for a million tokens
    output_price: NonNegativeFloat | None = None
    precision: Annotated[Literal["float32", "bfloat16", "float16"], EitherSpelling] = "float32"  # local models only
    revision: str | None = None  # local models only

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both 'input_price' and 'output_price', in USD for a million tokens")
        nested = re.findall(r'"([^"]*)": ', json.dumps(self.params))
        if not isinstance(extra := self.params.get("extra_body", {}), dict):
            raise ValueError(f"'extra_body' must be a table of settings, such as {{ top_a = 0.1 }}, and not {extra!r}")
        replacing = filter(_MANAGED.fullmatch, [*self.params, *extra])
        if refused := [*replacing, *filter(_SECRET.search, nested)]:
            raise ValueError(f"'{refused[0]}' cannot go in 'params', which is for other generation settings")
        if unknown := [name for name in self.params if name not in _PARAMS]:
            raise ValueError(
                f"'{unknown[0]}' cannot go in 'params', which takes {', '.join(_PARAMS)}. "
                "Put a server's own settings under 'extra_body'"
            )
        if "://" in self.name:
            raise ValueError("a model's name cannot hold an address. Give that with --api-base")
        if self.is_local and self.params:
            raise ValueError("a local/ model takes no 'params'")
        if not self.is_local and (self.revision or self.precision != "float32"):
            raise ValueError("'revision' and 'precision' are for local/ models")
        return self

    @property
    def is_local(self) -> bool:
        return self.name.startswith("local/")


class DataSettings(Strict):
    """How rows and their media are read."""

    references: Any = None
    format: Format | None = None
    references_format: Format | None = None
    media_root: DirectoryPath | None = None
    native: Literal["video", "audio"] | None = None
    columns: dict[str, str] = {}
    rows: str | None = None
    references_columns: dict[str, str] = {}
    references_rows: str | None = None
    strip_from_ids: list[Annotated[str, Field(min_length=1)]] = []
    ignore_id_case: bool = False
    limit: PositiveInt | None = None
    breakdown: Annotated[str, Field(min_length=1)] | None = None
    frames: Annotated[int, Field(ge=1, le=MAX_FRAMES)] | None = None
    fps: Annotated[float, Field(gt=0, le=120)] | None = None
    max_side: Annotated[int, Field(ge=16, le=8192)] = 768
    cache: Path | None = None


class FolderSettings(DataSettings):
    """What every command that writes a run folder takes."""

    overwrite: bool = False
    min_coverage: Annotated[float, Field(ge=0, le=1)] = 0.95
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    progress: bool = True
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    scheduler: str | None = None
    method_versions: dict[str, PositiveInt] = {}

    @field_validator("method_versions")
    @classmethod
    def _are_known(cls, versions: dict[str, int]) -> dict[str, int]:
        for method, number in versions.items():
            if method not in NEWEST:
                raise ValueError(f"there is no method '{method}'. {suggest(method, NEWEST)}")
            if number > NEWEST[method]:
                raise ValueError(f"the newest version of '{method}' is {NEWEST[method]}")
        return versions

    @model_validator(mode="after")
    def _has_one_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("--workers starts a cluster and --scheduler joins one. Give one of them")
        return self

    @property
    def on_workers(self) -> bool:
        return bool(self.workers or self.scheduler)


class Settings(FolderSettings):
    """Everything about a judge run but its protocol, data and folder."""

    models: list[Model] = []
    decomposer: Model | None = None
    api_base: str | None = None
    api_key_env: VariableName | None = None  # this and `label` are for the models that take `api_base`
    label: Annotated[str, Field(min_length=1)] | None = None
    samples: Annotated[int, Field(ge=1, le=1000)] = 1
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    scoring: Literal["vote", "weighted"] = "vote"
    early_stop: bool = False
    by_judge: bool = False
    prompts: dict[str, str | Path] = {}
    shuffle: bool = False
    rotations: bool = False
    pack: PositiveInt | None = None
    baseline: str | None = None

    concurrency: Annotated[int, Field(ge=1, le=4096)] = 16
    timeout: PositiveFloat = 120
    offline: bool = False
    dry_run: bool = False
    max_cost: NonNegativeFloat | None = None
    retry_failed: bool = False
    reply_schema: Literal["on", "off"] = Field("on", validation_alias=AliasChoices("schema", "reply_schema"))
    batch: bool = False
    no_wait: bool = False

    @field_validator("models", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [] if value is None else [value] if isinstance(value, str | dict) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.early_stop and (self.by_judge or self.scoring == "weighted"):
            raise ValueError("--early-stop skips votes that --by-judge and --scoring weighted need")
        if self.no_wait and not self.batch:
            raise ValueError("--no-wait goes with --batch")
        if self.batch and (self.retry_failed or self.on_workers):
            raise ValueError("--batch cannot be combined with --retry-failed, --workers or --scheduler")
        if self.offline and self.retry_failed:
            raise ValueError("--retry-failed buys replies, which --offline forbids")
        return self
