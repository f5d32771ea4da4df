"""Finding the cached reply that a judge may use: one that came from its own server."""

from collections import defaultdict

from framejury.cache.store import Cache
from framejury.models.attempts import Attempts
from framejury.models.judge_models import JudgeModel
from framejury.models.servers import same_checkpoint
from framejury.schemas.call import Call
from framejury.schemas.errors import InputError
from framejury.schemas.hashing import digest
from framejury.schemas.privacy import public_call


class CachedReplies:
    """A reply whose server is not known goes to the first that asks, unless it only looks, as a dry run does."""

    def __init__(self, cache: Cache, only_looks: bool) -> None:
        self._cache, self._only_looks = cache, only_looks
        self._servers: defaultdict[str, set[str]] = defaultdict(set)  # those used, by judges with no address

    def next_call(self, judge_model: JudgeModel, attempts: Attempts) -> Call | None:
        if call := self._get(judge_model, attempts.key):
            return call
        if judge_model.identity.model == judge_model.model.name:
            return None
        # Before 0.2.0, a model that is named by a path had all of it in the key.
        asked = attempts.next_request()
        call = self._get(judge_model, digest(asked | {"model": judge_model.model.name}))
        return call and Call.make(asked, call.reply)

    def _get(self, judge_model: JudgeModel, key: str) -> Call | None:
        server = judge_model.server
        if server is None or not judge_model.any_server:
            return self._cache.get(key, server, claim=not self._only_looks)
        found = [other for other in self._cache.servers(key) if same_checkpoint(other, server)]
        found = [server] if server in found else found
        (used := self._servers[judge_model.identity.name]).update(found)
        if len(used) > 1:
            raise InputError(
                f"The cache has replies of {judge_model.identity.name} from several servers. Say which you mean with "
                "--api-base, or import just the run that you want into a new --cache."
            )
        return self._cache.get(key, found[0] if found else server, claim=False)


def is_another_servers(cache: Cache, call: Call, judge_model: JudgeModel) -> bool:
    """Whether the cache knows that a run's reply did not come from this judge's server."""
    if judge_model.server is None or judge_model.any_server:
        return False
    replies = {server: cache.get(call.key, server) for server in cache.servers(call.key)}
    sources = [server for server, one in replies.items() if one and public_call(one).reply == public_call(call).reply]
    return bool(sources) and judge_model.server not in sources
