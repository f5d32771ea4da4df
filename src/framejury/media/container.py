"""Opening a video file, changing its container, and where a player's clock starts in it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from framejury.schemas.errors import InputError

MAX_PIXELS = 80_000_000
_ENCODER_DELAY = 0.15  # seconds; encoders put up to this much between the starts of sound and picture

# The containers that Gemini lists, by FFmpeg's names for them; and those that other streams can be copied into.
_LISTED = {"mov": "mp4", "avi": "avi", "flv": "x-flv", "mpeg": "mpeg", "asf": "wmv"}
_HOLDS = {
    "mp4": {"h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "aac", "mp3", "mp2", "ac3", "eac3", "opus", "flac"},
    "webm": {"vp8", "vp9", "av1", "opus", "vorbis"},
}


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    import av

    try:
        # A playlist disguised as a video must not make FFmpeg fetch anything.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as container:
            stream: Any = container.streams.best("video")
            if stream is None:
                raise InputError(f"{path} has no video stream. Give a video file.")
            check_size(path, stream.width, stream.height)
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a readable video ({error.strerror}). Copy or encode it again.") from None


def check_size(path: Path, width: int, height: int) -> None:
    """Refuse a picture that is too large to decode."""
    if width * height > MAX_PIXELS:
        raise InputError(f"{path} is {width} x {height}; the limit is {MAX_PIXELS:,} pixels. Scale it down.")


def packets(container: Any, *streams: Any) -> Iterator[Any]:
    """The packets that hold data, of these streams or of all."""
    return (packet for packet in container.demux(*streams) if packet.size)


def native_video(path: Path) -> tuple[str, bytes]:
    """A MIME type that Gemini lists, and the video in that form. The file's contents decide, and not its name."""
    import av

    data = path.read_bytes()
    with opened(path) as (source, picture):
        kind = _LISTED.get(source.format.name.split(",")[0])
        if kind == "mp4":
            kind = {"qt ": "mov", "3gp": "3gpp"}.get(source.metadata.get("major_brand", "qt ")[:3], kind)
        if kind := kind or ("webm" if b"\x42\x82\x84webm" in data[:64] else None):  # Matroska's DocType
            return f"video/{kind}", data
        streams = [stream for stream in (picture, source.streams.best("audio")) if stream is not None]
        codecs = {stream.codec_context.codec.canonical_name if stream.codec_context else "?" for stream in streams}
        if not (kind := next((name for name, held in _HOLDS.items() if codecs <= held), None)):
            raise InputError(
                f"{path} holds {' and '.join(sorted(codecs))}, which Gemini cannot be sent. Convert it with "
                "'ffmpeg -i OLD NEW.mp4', or leave out --native video."
            )
        with av.open(buffer := io.BytesIO(), "w", format=kind) as target:
            copies = {stream: target.add_stream_from_template(stream, opaque=True) for stream in streams}
            for packet in packets(source, *streams):
                origin = round((source.start_time or 0) / av.time_base / packet.time_base)  # a .ts starts at any time
                packet.pts, packet.dts = (None if time is None else time - origin for time in (packet.pts, packet.dts))
                packet.stream = copies[packet.stream]
                target.mux(packet)
    return f"video/{kind}", buffer.getvalue()


def is_indexed(container: Any) -> bool:
    """MP4, MOV, Matroska and WebM stamp every frame, and seeking in them is exact."""
    return container.format.name.split(",")[0] in ("mov", "matroska")


def lead(container: Any, stream: Any) -> float:
    """The seconds of sound that a player plays before the picture starts."""
    sounds = [_first_sound(one) for one in container.streams.audio if one.start_time is not None]
    if not sounds or stream.start_time is None:
        return 0.0
    seconds = float(stream.start_time * stream.time_base - min(sounds))
    return seconds if seconds > _ENCODER_DELAY else 0.0


def _first_sound(audio: Any) -> float:
    """AAC opens with a block that is not part of the sound. Only MP4 and newer Matroska files say so."""
    codec, start = audio.codec_context, float(audio.start_time * audio.time_base)
    if codec is None or codec.name != "aac" or audio.container.format.name.startswith("mov") or codec.delay:
        return start
    return start + 1024 / float(codec.sample_rate or 48_000)
