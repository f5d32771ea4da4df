"""The settings of `generate`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from framejury.schemas.settings import Settings

OWN = ("by", "inputs", "gap", "no_names", "no_visual_order", "clip_seconds", "segment_seconds")


class GenerateSettings(Settings):
    by: Literal["pair", "sequence", "frame"] = "pair"
    inputs: list[Literal["video", "audio", "transcript", "text"]] | None = None
    gap: PositiveFloat = 15.0
    no_names: bool = False
    no_visual_order: bool = False
    clip_seconds: Annotated[float, Field(ge=0.5)] = 4.0
    segment_seconds: Annotated[float, Field(ge=0.5)] = 180.0

    @field_validator("inputs", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value and sorted({part.strip() for part in (value.split(",") if isinstance(value, str) else value)})

    def uses(self, source: str) -> bool:
        return not self.inputs or source in self.inputs
