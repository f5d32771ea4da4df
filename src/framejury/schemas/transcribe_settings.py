"""The settings of `transcribe`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import DirectoryPath, Field, PositiveInt, model_validator

from framejury.schemas.settings import Format, Strict


class TranscribeSettings(Strict):
    source: Literal["speech", "screen"] = "speech"
    model: Annotated[str, Field(min_length=1)] | None = None
    language: Annotated[str, Field(min_length=1)] | None = None
    format: Format | None = None
    media_root: DirectoryPath | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    rows: str | None = None
    limit: PositiveInt | None = None
    cache: Path | None = None
    offline: bool = False
    overwrite: bool = False
    progress: bool = True

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.source == "screen" and self.model:
            raise ValueError("--model is for speech. Leave it out with --from screen")
        return self
