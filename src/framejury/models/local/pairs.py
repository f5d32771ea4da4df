"""What the readers of a premise and a hypothesis share: windows over a long text, and the reply."""

import json
import re
from collections.abc import Iterator, Sequence

from framejury.models.local import readout
from framejury.models.local.job import Job

Shares = tuple[float, float, float]  # entailment, neutral, contradiction

LONGEST = 512  # tokens; these models were trained on no more, whatever their position tables allow
SPARE = 8  # tokens kept in hand, as they can merge differently at a window's edges
SENTENCE_END = re.compile(r"""[.!?]["”')]*\s|[\n。！？]""")


def windows(text: str, starts: Sequence[int], size: int) -> Iterator[str]:
    """Parts of `text` of at most `size` tokens, which begin at the characters `starts`.

    Each overlaps the last by a quarter or more. It begins and ends with a sentence where one is near, as half a
    sentence can say the opposite of the whole.
    """

    def edge(furthest: int, nearest: int) -> int:
        after_sentence = (n for n in range(furthest, nearest, -1) if _ends_sentence(text, starts[n - 1], starts[n]))
        return next(after_sentence, furthest)

    first = 0
    while first + size < len(starts):
        end = edge(first + size, first + size * 3 // 4)
        yield text[starts[first] : starts[end]].strip()
        first = edge(end - size // 4, first + size // 4)
    yield text[starts[first] :].strip()


def _ends_sentence(text: str, start: int, end: int) -> bool:
    """A tokenizer may count a space with the token before it or with the one after it."""
    return bool(SENTENCE_END.search(text, start, end + 1))


def settle(job: Job, shares: Shares, tokens: int) -> None:
    """Reply with the options that the step gives to the three classes."""
    kind, pair = job.question.answer, job.question.pair
    assert pair
    chances = {
        option: round(sum(share for one, share in zip(pair.options, shares, strict=True) if one == option), 6)
        for option in kind.options or ("true", "false")
    }
    text = json.dumps({"answer": readout.choose(kind, {"answer": chances}, job.temperature, job.seed)})
    job.settle(text=text, probabilities={"answer": chances}, input_tokens=tokens)
