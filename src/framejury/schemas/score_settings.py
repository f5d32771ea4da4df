"""The settings of `score`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from framejury.schemas.settings import FolderSettings


class ScoreSettings(FolderSettings):
    metrics: Annotated[list[str], Field(min_length=1)]
    tokenizer: Literal["ptb", "whitespace", "unicode"] | None = None  # None: each overlap metric's own standard
    stem: bool = False
    rouge_detail: bool = False
    dense: bool = False

    @field_validator("metrics", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        given = [value] if isinstance(value, str) else value
        return [name.strip().lower() for entry in given for name in str(entry).split(",")]
