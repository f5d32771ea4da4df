"""The rating server. Every address lies under a secret token."""

import errno
import ipaddress
import logging
import mimetypes
import re
import secrets
import signal
import socket
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request, send_file, send_from_directory
from pydantic import BaseModel, NonNegativeInt, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from framejury.data.readers.delimited import unguarded
from framejury.media import frames as pixels
from framejury.media.container import Playback, segment
from framejury.rating.forms import Asked, Form, Items, StepForm, letter
from framejury.rating.progress import Link, Progress, progress_of
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.study import Study, captioned
from framejury.runs.records import is_frames
from framejury.schemas.call import Frame
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item

log = logging.getLogger("framejury")

# A page as the browser gets it. No system's name, id or file name is in it.

Document = dict[str, Any]


class View:
    """Turns pages into documents for the browser, and keeps the media that they name."""

    def __init__(self, form: Form, secret: str = "") -> None:
        self._form, self._secret = form, secret
        self.media: dict[str, Frame] = {}  # all that may be served, under names that tell nothing
        self._address = cache(self._new_address)

    def page(self, items: Items) -> Document:
        form = self._form
        questions = [
            {
                "label": q.label,
                "card": q.card,
                "options": [{"label": o.label, "key": o.key, "none": o.none} for o in q.options],
            }
            for q in form.questions(items)
        ]
        if isinstance(form, StepForm):
            source = self._as_judged(items[0].frames) | {"blocks": list(_blocks(items[0].content.text))}
            return {"form": "asked", "source": source, "cards": [], "questions": questions}
        if isinstance(form, Asked):
            frames = [frame for name in form.prompt.inputs if is_frames(items[0].get(name)) for frame in items[0][name]]
            source = self._visual(items[0], frames) | {"blocks": list(_blocks(form.prompt.render(items[0]).text))}
            return {"source": source, "cards": [], "questions": questions}
        sources = [self._visual(item, item.get("frames", ())) | {"blocks": _context(item)} for item in items]
        shared = all(source == sources[0] for source in sources)
        cards = [
            {
                "name": letter(at),
                "source": None if shared else source,
                "text": item.get("candidate"),
                "captions": item.get("captions") if captioned(item) else None,
            }
            for at, (item, source) in enumerate(zip(items, sources, strict=True))
        ]
        return {"source": sources[0] if shared else None, "cards": cards, "questions": questions}

    def _visual(self, item: Item, frames: list[Frame]) -> Document:
        """The frames; and their video, unless the texts are about single moments of it."""
        visual: Document = {"frames": [self._address(frame) for frame in frames if not frame.native], "video": None}
        videos = {frame.sha256: frame for frame in frames if frame.time is not None}
        if len(videos) == 1 and "times" not in item and not captioned(item):
            (one,) = videos.values()
            visual["video"] = self._video(one, item.get("start"), item.get("end"))
        return visual

    def _as_judged(self, frames: list[Frame]) -> Document:
        """The frames; and their video only if the judge got the video or its sound."""
        visual: Document = {"frames": [self._address(frame) for frame in frames if not frame.native], "video": None}
        if native := next((frame for frame in frames if frame.native), None):
            visual["video"] = self._video(native, native.time or None, native.end)
        return visual

    def _video(self, frame: Frame, start: float | None, end: float | None) -> Document:
        video, start, end = segment(frame, start, end)
        return {"address": self._address(video), "start": start, "end": end}

    def _new_address(self, frame: Frame) -> str:
        name = digest([self._secret, repr(frame)])[:24]
        self.media[name] = frame
        return f"media/{name}"


def _blocks(prompt: str) -> Iterator[Document]:
    """A rendered prompt, with each tagged text set apart under its tag."""
    parts = re.split(r"<([\w-]+)>\n(.*?)\n</\1>", prompt, flags=re.DOTALL)
    for at in range(0, len(parts), 3):
        if parts[at].strip():
            yield {"text": parts[at].strip()}
        if at + 1 < len(parts):
            yield {"label": parts[at + 1], "text": parts[at + 2]}


def _context(item: Item) -> list[Document]:
    """A reference would sway the rater, so it is shown only where there is nothing else to rate against."""
    blocks = [{"label": name, "text": item[name]} for name in ("action", "transcript") if item.get(name)]
    if not item.get("frames") and not item.get("transcript"):
        blocks += [{"label": "reference", "text": text} for text in item.get("references", ())]
    return blocks


# The server. Only the study's own media has an address.

MAX_NAME = 60
_STATIC = Path(__file__).with_name("static")
# Named here, as Windows may take a script for plain text.
_KINDS = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_ASSETS = {path.name: _KINDS[path.suffix] for path in _STATIC.iterdir() if path.suffix in _KINDS}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Place(BaseModel):
    rater: str
    page: NonNegativeInt


class _Posted(_Place):
    answers: dict[NonNegativeInt, NonNegativeInt]
    tab: str = ""
    sequence: NonNegativeInt = 0  # rises with each request of one browser


def serve(
    study: Study, ratings_file: RatingsFile, guidelines: str, host: str, port: int, ready: Callable[[str], None]
) -> None:
    """Calls `ready` with the link, and serves until interrupted. Unfinished work is told at both ends."""
    link = Link.of(ratings_file.path, study)
    port = port or link.port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if port == link.port and error.errno == errno.EADDRINUSE:
            raise InputError(
                f"This study's link has the port {port}, which another program is using. Stop that program to keep "
                "the link. Or give another --port, and send the raters the new link."
            ) from None
        raise InputError(f"Cannot listen on {host}, port {port} ({error.strerror}). Change --host or --port.") from None
    with listener, _stopped_as_by_ctrl_c():
        bound, port = listener.getsockname()[:2]
        address, token, link.port = ipaddress.ip_address(bound), link.secret, port
        link.save()
        if not address.is_loopback:
            log.warning("Other machines can reach this page. It is not encrypted, and anyone with the link can rate.")
        name = socket.gethostname() if address.is_unspecified else host
        # On a network, a machine has names that it does not know.
        hosts = {name.lower(), "localhost", "127.0.0.1", "::1"} if address.is_loopback else None
        progress = progress_of(study, ratings_file, link)
        app = application(study, ratings_file, guidelines, token, hosts, progress)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its line for each request holds the token
        with make_server(bound, port, app, threaded=True, fd=listener.fileno()) as server:
            progress.report_all()
            ready(f"http://{f'[{name}]' if ':' in name else name}:{port}/{token}/")
            try:
                server.serve_forever()
            finally:
                progress.report_all()


@contextmanager
def _stopped_as_by_ctrl_c() -> Iterator[None]:
    """A study runs for days, so it is often stopped by `kill` or a service manager, which send SIGTERM."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _tidied(name: str) -> str:
    """Without the differences that a rater cannot see."""
    return unguarded(unicodedata.normalize("NFC", " ".join(name.split())))


def _letters(name: str) -> str:
    """Whatever the case, the spaces and the width of the characters."""
    return "".join(unicodedata.normalize("NFKC", name.casefold()).casefold().split())


def application(
    study: Study,
    ratings_file: RatingsFile,
    guidelines: str,
    token: str,
    hosts: set[str] | None,
    progress: Progress | None = None,
) -> Flask:
    """`hosts` are the names by which it may be asked, or None for any."""
    app, view = Flask(__name__, static_folder=None), View(study.form, token)
    app.config["MAX_CONTENT_LENGTH"] = 1 << 16
    entered: list[str] = []  # the names given since the server started, some of which have no ratings yet
    progress = progress or progress_of(study, ratings_file, Link())
    saving, playback = threading.Lock(), Playback()
    newest: dict[tuple[str, str, int, int], int] = {}  # the last sequence saved, by tab, rater, page and question

    def known(typed: str) -> str:
        """'wei' may be Wei again, or another person. Either guess would spoil the ratings, so the rater is asked."""
        name = _tidied(typed)
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            abort(400, f"Give a name of 1 to {MAX_NAME} characters.")
        with saving:
            alike = [one for one in (*ratings_file.raters(), *entered) if _letters(one) == _letters(name)]
            if not alike:
                entered.append(name)
                return name
        if not (same := [one for one in alike if _tidied(one) == name]):
            abort(
                409, f"'{alike[0]}' is already a rater. If that is you, type it exactly so. If not, add your surname."
            )
        return same[0]

    def answers(rater: str, at: int) -> Document:
        rated = progress.pages(rater)[at]
        return {"answers": study.form.answers(study.order(rated, rater), ratings_file.saved(rater, rated))}

    def save(rater: str, posted: _Posted) -> None:
        """A request that arrives late does not undo a newer answer from the same browser."""
        rated = progress.pages(rater)[posted.page]
        keys = {question: (posted.tab, rater, posted.page, question) for question in posted.answers}
        with saving:
            fresh = {q: option for q, option in posted.answers.items() if newest.get(keys[q], 0) <= posted.sequence}
            if fresh:
                ratings_file.save(rater, rated, study.form.ratings(study.order(rated, rater), fresh))
            newest.update({keys[question]: posted.sequence for question in fresh})
        progress.answered(rater, posted.page)
        view.page(rated.items)  # after a restart, the open page's media is served again

    @app.before_request
    def guard() -> None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the whole link that 'framejury rate' printed. If you did, ask for the new link.")
        own = hosts is None or urlsplit(request.host_url).hostname in hosts
        # A link may be followed from another site, such as a mail client; nothing else may come from one.
        foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        followed = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        if not own or (foreign and not followed) or (request.origin and request.origin != request.host_url[:-1]):
            abort(403, "This request comes from another site.")

    @app.after_request
    def harden(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "private, max-age=3600" if request.endpoint == "media" else "no-store"
        return response

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")

    @app.get(f"/{token}/")
    @app.get(f"/{token}/<name>")
    def asset(name: str = "index.html") -> Response:
        return send_from_directory(_STATIC, name, mimetype=_ASSETS[name]) if name in _ASSETS else abort(404)

    @app.get(f"/{token}/api/page")
    def page() -> Document:
        """With no `page`, the rater's first unfinished one. The page 'end' has only the rater's progress."""
        rater = known(request.args.get("rater", ""))
        first = progress.of(rater)["unfinished"]
        at = None if request.args.get("page") == "end" else request.args.get("page", first, type=int)
        if at is not None and not 0 <= at < len(study.pages):
            abort(404)
        at, form = progress.turn(rater, at), study.form
        state = progress.of(rater) | {
            "rater": rater,
            "page": at,
            "form": type(form).__name__.lower(),
            "title": form.title,
        }
        if at is None:
            return state
        shown = view.page(study.order(progress.pages(rater)[at], rater))
        return state | shown | answers(rater, at) | {"guidelines": list(form.guidelines), "own": guidelines}

    @app.post(f"/{token}/api/answers")
    def answer() -> Document:
        try:
            posted = _Posted.model_validate(request.get_json())
            rater = known(posted.rater)
            save(rater, posted)
        except InputError as error:
            abort(400, str(error))
        except (ValidationError, IndexError):
            abort(400, "That is not an answer to this page.")
        except OSError as error:
            log.warning(f"An answer was not saved to {ratings_file.path} ({error.strerror}). The rater can try again.")
            abort(503, "The ratings file cannot be written. Tell the person who runs the study.")
        return progress.of(rater) | answers(rater, posted.page)

    @app.post(f"/{token}/api/unfinished")
    def unfinished() -> Document:
        try:
            place = _Place.model_validate(request.get_json())
            progress.report_left(known(place.rater), place.page)
        except (ValidationError, IndexError):
            abort(400, "That is not a page of this study.")
        return {}

    @app.get(f"/{token}/media/<name>")
    def media(name: str) -> Any:
        frame = view.media.get(name) or abort(404)
        try:
            if not frame.native:
                return Response(pixels.jpeg(pixels.load([frame])[0]), mimetype="image/jpeg")
            path = playback.file(frame)
            kind = mimetypes.guess_type(path)[0] or ""
            kind = kind if kind.startswith("video/") else "video/mp4"
            return send_file(path.absolute(), kind, download_name="video", etag=False)
        except (InputError, OSError) as error:
            log.warning(f"A rater cannot see {frame}: {error}")  # a path can name a system, so only here
            abort(404)

    return app
