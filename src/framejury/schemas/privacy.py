"""Names and paths as a run folder holds them, so that it can be published as it is."""

import getpass
import re
from contextlib import suppress
from pathlib import Path

from framejury.schemas.call import Call, parsed_json

WITHHELD = "the server's message is left out, as it may name a machine or an account"
FOLDERS = ".../"  # stands for the folders that are left out

_ROOTED = re.compile(r"^(?:[A-Za-z]:|~|\.\.?)?/|//|\\|(?:^|/)(?:home|Users|\.\.)/")
_HOMES = ("home", "Users")
_MEMBERS = re.compile(r"\+(?=[^+]*[/\\])")  # of local/A+B


def public_model(name: str, is_folder: bool = False) -> str:
    """ROUTE/NAME, with only the last part of a NAME that is a path. `is_folder` says that a relative one is."""
    route, slash, rest = name.partition("/")
    if route == "local" and not is_folder:  # a hub id has one slash at most
        return "local/" + "+".join(_last_part(one, _is_path(one, slashes=2)) for one in _MEMBERS.split(rest))
    return route + slash + _last_part(rest, is_folder or _is_path(rest))


def public_served(served: str, asked: str) -> str:
    """The name that a server gave for its model, which is often the path of its checkpoint."""
    route = asked.partition("/")[0] + "/"
    if served.startswith(route) and route == "local/":
        name, at, revision = served.rpartition("@")
        return (asked if FOLDERS in asked else public_model(name)) + at + revision if at else public_model(served)
    prefix = route if served.startswith(route) else ""
    name = served.removeprefix(prefix)
    return prefix + _last_part(name, _is_path(name, slashes=None if asked.endswith(name) else 2))


def public_call(call: Call) -> Call:
    """The call, without a path in the name of the model that answered."""
    served = call.reply.served_model or ""
    if "/" not in served and "\\" not in served:
        return call
    if served.count("/") == 1 and not _ROOTED.search(served):  # the usual case, which needs no parsing
        return call
    asked = parsed_json(call.line)["request"]
    public = public_served(served, asked["model"])
    return call if public == served else Call.make(asked, call.reply.model_copy(update={"served_model": public}))


def public_path(relative: str) -> str:
    """A path with slashes, without a home folder or a folder named for the user, and all that leads to them."""
    *folders, file = relative.split("/")
    private = [n for n, folder in enumerate(folders) if _names_user(folder) or (n > 0 and folders[n - 1] in _HOMES)]
    return "/".join([*folders[private[-1] + 1 :], file]) if private else relative


def _is_path(name: str, slashes: int | None = None) -> bool:
    return bool(_ROOTED.search(name)) or (slashes is not None and name.removeprefix("local/").count("/") >= slashes)


def _last_part(name: str, is_path: bool) -> str:
    parts = re.split(r"[/\\]", name.rstrip("/\\"))
    return FOLDERS + parts[-1] if is_path and len(parts) > 1 else name


def _names_user(folder: str) -> bool:
    names = []
    with suppress(OSError, KeyError, RuntimeError):  # a container may run as a user with no name
        names.append(Path.home().name)
        names.append(getpass.getuser())
    return any(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", folder) for name in filter(None, names))
