"""Noticing rows whose video has sound that no judge will hear."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from framejury.media.sampling import Media
from framejury.schemas.item import Kind, Needs


class Unheard:
    """Captions of single frames are about the picture alone, so protocols and pipelines for those get no warning."""

    def __init__(self, media: Media, needs: Needs, kinds: Mapping[str, Kind], native: str | None) -> None:
        self._media, self._name, self._takes_transcript = media, needs.name, "transcript" in kinds
        of_frames = (needs.frame_for_each or needs.timed) and not self._takes_transcript
        wanted = needs.judged and not native and not of_frames
        self._images = [name for name, kind in kinds.items() if kind == "images" and wanted]
        self._places: list[str] = []

    def note(self, row: Mapping[str, Any], columns: Collection[str], place: str) -> None:
        """An empty transcript is still one: it says that nobody speaks."""
        if not self._images or (self._takes_transcript and "transcript" in columns):
            return
        firsts = [frame for name in self._images for frame in row.get(name, ())[:1]]
        if any(frame.time is not None and self._media.has_sound(frame.path) for frame in firsts):
            self._places.append(place)

    def warnings(self) -> Iterator[str]:
        if not self._places:
            return
        cure = (
            "make transcripts with 'framejury transcribe', and add them with --references FOLDER/transcripts.jsonl"
            if self._takes_transcript
            else f"use a protocol that reads a transcript, which '{self._name}' does not"
        )
        rows = "1 row has" if len(self._places) == 1 else f"{len(self._places):,} rows have"
        yield (
            f"{self._places[0]}: {rows} a video with sound, but the model gets only frames and no transcript, so it "
            f"cannot know what is said. If the speech matters, {cure}."
        )
