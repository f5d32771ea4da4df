"""Models' own markers, such as <think>: one table for judges' replies and for candidates."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from framejury.schemas.errors import Notice, counted
from framejury.schemas.item import Item, texts_in

_CHANNEL = r"(?:<\|end\|>\s?)?(?:<\|start\|>assistant)?<\|channel\|>(?:%s)(?: ?<\|constrain\|>\w++| json)?<\|message\|>"

# How a block of reasoning opens and closes, as patterns.
_THINKING = [
    (r"(?i:<(?:think|thinking|thought|reasoning)>)", r"(?i:</(?:think|thinking|thought|reasoning)>)"),
    (r"<(?:seed|mm):think>", r"</(?:seed|mm):think>"),  # Seed, MiniMax
    (r"◁think▷", r"◁/think▷"),  # Kimi-VL
    (r"\[THINK\]", r"\[/THINK\]"),  # Magistral
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (r"<unused94>", r"<unused95>"),  # MedGemma
    (_CHANNEL % "analysis|commentary", _CHANNEL % "final"),  # gpt-oss
]
# What stands around the answer itself, as GLM, OpenThinker and Command write it.
_BOX = re.compile(r"<\|(?:begin|end)_of_(?:box|solution)\|>|<\|(?:START|END)_(?:RESPONSE|TEXT)\|>")
# What starts the model's turn. The prompt may stand before it.
_OWN_TURN = (
    r"<\|im_start\|>assistant|<start_of_turn>model|<\|turn>model|<\|assistant\|>|<｜Assistant｜>|\[/INST\]"
    r"|<\|start_(?:header_id|of_role)\|>assistant<\|end_(?:header_id|of_role)\|>"
)
# A tokenizer's special token: the start or end of a text or a turn, or padding.
_SPECIAL = (
    r"<[|｜][\w▁]{1,40}+[|｜]>|<(?:/?s|bos|eos|pad|start_of_turn|end_of_turn|end_of_utterance|turn\||\|turn)>"
    r"|<(?:sos|start|end|SOS|BOS|EOS|PAD|START|END|seed:[be]os)>|\[(?:CLS|SEP|PAD|BOS|EOS|INST|\|endofturn\|)\]"
)

_QUOTES = "\"'`“”‘’"
THINKING_TAG = "(?P<open>{})|(?P<close>{})".format(*map("|".join, zip(*_THINKING, strict=True)))

# gpt-oss, decoded without its special tokens: the channels' names run into the words around them.
_BARE_CHANNELS = re.compile(r"(?:(?:assistant)?analysis(.*?))?assistantfinal(?:\s?json(?=\s*+[{\[]))?", re.DOTALL)
_BARE_ANALYSIS = re.compile(r"(?:assistant)?analysis(?=[A-Z][a-z]*+[ ,'’])")
_PROMPT = re.compile(rf"(?:{_OWN_TURN})|(?:{_SPECIAL}).*?(?:{_OWN_TURN})", re.DOTALL)
_SPECIALS = re.compile(rf"(?:(?:{_SPECIAL})\s*+)++")
_NEW_TURN = r"<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<\|user\|>"
_NEXT_TURN = re.compile(rf"[>\]][ \t]*+\n|{_NEW_TURN}")
_AFTER_END = re.compile(r"(?:Human|User|USER):|\.\Z")  # an invented chat, or a full stop that a script added


def own_turn(text: str) -> str:
    """Without the chat template before it, and with tags for reasoning that has lost them."""
    if prompt := _PROMPT.match(text):
        text = text[prompt.end() :].lstrip()
    if channels := _BARE_CHANNELS.match(text):
        return f"<think>{channels[1] or ''}\n</think>{text[channels.end() :]}"
    return f"<think>{text}" if _BARE_ANALYSIS.match(text) else text


def unwrapped(text: str) -> str:
    """Without answer boxes and special tokens. One that is quoted, or within a sentence, is ordinary text."""
    text = _BOX.sub(lambda mark: mark[0] if is_quoted(mark) else "", text).strip()
    start = 0
    for tokens in _SPECIALS.finditer(text):
        if not tokens.start():
            start = tokens.end()
        elif tokens[0].strip() == "</s>" and "<s>" in text[start:]:  # words that are struck out
            break
        elif tokens.end() == len(text) or (
            (_NEXT_TURN.search(tokens[0]) or _AFTER_END.match(text, tokens.end()))
            and not text[tokens.start() - 1].isspace()
        ):
            return text[start : tokens.start()].rstrip()
    return text[start:]


def ends_in_doubt(text: str) -> bool:
    """Whether words go on after a special token where `unwrapped` would cut. A judge may only be citing the token."""
    for tokens in _SPECIALS.finditer(text):
        if tokens.start() and tokens.end() < len(text) and _NEXT_TURN.search(tokens[0]):
            return not (re.search(_NEW_TURN, tokens[0]) or (text[0] == "{" and text[tokens.start() - 1] == "}"))
    return False


def is_quoted(mark: re.Match[str]) -> bool:
    """Whether it stands alone between quotation marks."""
    text, (start, end) = mark.string, mark.span()
    return start > 0 and end < len(text) and text[start - 1] in _QUOTES and text[end] in _QUOTES


# Dropping the reasoning and the markers that a model wrote into its caption or summary.

_TAG = re.compile(THINKING_TAG)
_BETWEEN_SENTENCES = re.compile(r"""(?:[\n>。！？]|[.!?…।۔؟]["”)]?)[ \t]*\Z""")
_SENTENCE_GOES_ON = re.compile(r"[ \t]+[a-z]|[.,;]")
_BLOCK_STARTS = re.compile(r"[ \t]*[\r\nA-Z]")
_ANSWER = re.compile(r"</?answer>", re.IGNORECASE)
_BOXED = re.compile(r"\$*\\boxed\{(?:\\text\{([^{}]*)\}|([^{}]*))\}\$*")
_NEAR = 80


class Thinking:
    """Drops reasoning from the fields that a system wrote, and counts the rows that had some."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._places: list[str] = []
        self._unclosed = 0

    def drop(self, fields: dict[str, Any], place: str) -> None:
        """Change one row's fields in place."""
        closed: list[bool] = []
        for name in fields.keys() & self._names:
            fields[name] = _cleaned(name, fields[name], closed)
        if closed:
            self._places.append(place)
            self._unclosed += not all(closed)

    def warnings(self) -> Iterator[str]:
        """One for all the rows."""
        if self._places:
            cut = f" In {self._unclosed:,} of them it is never closed, so the rest of the text was dropped too."
            yield Notice(
                f"{counted(len(self._places), 'rows have')} a <think> block or another marker of the model's own in "
                f"the candidate, which was dropped. One is at {self._places[0]}.{cut if self._unclosed else ''}",
                "unclosed-thinking" if self._unclosed else None,
            )


# How a harness's error message starts. A caption may well start with "Error messages fill the screen".
_ERROR = re.compile(
    r"""(?x)\W{0,3}(?:
        (?i:(?:api[ _]|http[ ])?(?:error|exception|failed|failure|timeout)(?:[ ]code|[ ]\d{3})?["']?(?:\s*[:\]>]|\.?$))
        | [\w.]{1,80}(?:Error|Exception)(?:[:(]|$) | Traceback[ ]\(most
        | Errno[ ]\d | HTTPS?ConnectionPool | \d{3}[ ][A-Z_]{8} | ERROR\W*$
        | (?i:(?:failed[ ]to|unable[ ]to|could[ ]not|cannot|error[ ](?:in|while|during))[ ]
            (?:get|obtain|generat|load|process|decod|connect|fetch|infer|(?:read|open)[ ](?:the[ ])?(?:video|file)))
        | (?i:error[ ](?:generating|loading|processing|calling|occurred)
            | an?[ ](?:unexpected[ ])?error[ ](?:has[ ])?occurred
            | (?:video|file)[ ]not[ ]found | max[ ]retries[ ]exceeded | response[ ](?:was[ ])?blocked
            | (?:api[ ])?(?:request|call|generation|inference)[ ](?:failed|timed[ ]out) | connection[ ]error
            | cuda[ ](?:out[ ]of[ ]memory|error) | rate[ ]limit[ ](?:exceeded|reached)
            | (?:\d{3}[ ])?(?:internal[ ]server[ ]error|too[ ]many[ ]requests|service[ ]unavailable|bad[ ]gateway))
    )"""
)


def error_warnings(items: Iterable[Item], names: Collection[str]) -> Iterator[str]:
    """One for all the rows in which an error message was saved as the system's text."""
    errors = ((item, filter(_ERROR.match, texts_in([item.get(name) for name in names]))) for item in items)
    if found := [(item, text) for item, texts in errors if (text := next(texts, ""))]:
        item, text = found[0]
        yield Notice(
            f"{counted(len(found), 'rows seem')} to hold an error message, which is scored as the system's text. "
            f"One is id '{item.id}' of system '{item.system}': {text[:40]!r}. "
            "Generate such texts again, or make them empty.",
            "error-message",
        )


def _cleaned(name: str, value: Any, closed: list[bool]) -> Any:
    if isinstance(value, str):
        return _without_markers(value, closed)
    if isinstance(value, dict) and "text" in value:
        return value | {"text": _cleaned(name, value["text"], closed)}
    if not isinstance(value, list):
        return value
    entries = [_cleaned(name, one, closed) for one in value]
    # A caption keeps its place beside its frame. A claim that was all reasoning is no claim.
    return [one for one in entries if one != ""] if name in ("claims", "facts") else entries


def _without_markers(text: str, closed: list[bool]) -> str:
    """Adds to `closed`, for each block or other change, whether it ends. A text with no marker stays as it is."""
    given = text.lstrip("\ufeff").strip()
    # Each marker has one of these signs or starts, and the search for markers would be half the time of reading rows.
    if not ("<" in given or "[" in given or "◁" in given or "\\" in given or given.startswith(("ana", "assi"))):
        return text
    rest = unwrapped(_without_blocks(own_turn(given), closed))
    opens, ends = _ANSWER.match(rest), rest.lower().endswith("</answer>")
    if (opens and ends) or (rest != given and (opens or ends)):
        rest = unwrapped(_ANSWER.sub("", rest))
    if boxed := _BOXED.fullmatch(rest):
        rest = boxed[1] or boxed[2] or ""
    if rest == given:
        return text
    closed.append(True)
    return rest


def _without_blocks(text: str, closed: list[bool]) -> str:
    kept: list[str] = []
    start, thinking, quoting, known = 0, False, False, len(closed)
    tags = list(_TAG.finditer(text))
    last_end = max((tag.start() for tag in tags if tag["close"]), default=0)
    for tag in tags:
        if is_quoted(tag):
            continue
        before = text[max(start, tag.start() - _NEAR) : tag.start()]
        opens_sentence = not before.strip("\ufeff \t") or bool(_BETWEEN_SENTENCES.search(before))
        if tag["open"]:
            # After a label, or with a line or sentence of its own inside, a closed block is no part of a sentence.
            apart = before.rstrip(" *").endswith((":", "：")) or _BLOCK_STARTS.match(text, tag.end())
            if (opens_sentence or (apart and tag.start() < last_end)) and not thinking:
                kept.append(text[start : tag.start()])
                thinking = True
            quoting = not thinking
        elif thinking or not (
            quoting or (not opens_sentence and before.endswith(" ") and _SENTENCE_GOES_ON.match(text, tag.end()))
        ):
            if not thinking:  # the opening tag was in the chat template
                kept.clear()
            start, thinking = tag.end(), False
            closed.append(True)
        else:
            quoting = False
    if thinking:
        closed.append(False)
    else:
        kept.append(text[start:])
    if len(closed) == known:
        return text
    return "\n".join(filter(None, map(str.strip, kept))).lstrip("\ufeff\n")
