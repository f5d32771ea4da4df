"""Telling a model's refusal from the text that it was asked to write. Only English is recognised."""

import re

_READ = 2000  # characters; a model declines at the start
_APOLOGY = (
    r"(?:(?:(?:I['’]m|I am) (?:\w+ )?sorry|sorry|I apologi[sz]e|(?:my )?apologies)(?: for [\w ]{1,40})?"
    r"|unfortunately|I['’]m afraid|as an? (?:AI|(?:large )?language model|text-based)[\w -]{0,30})[,.!]? (?:but )?"
)
_CANNOT = (
    r"I(?: (?:really |simply )?(?:can['’]?t|cannot|can not|won['’]t|will not|could not|couldn['’]t)(?: be able to)?"
    r"|(?:['’]m| am| was) (?:unable|not able|not allowed|not going) to"
    r"| (?:do not|don['’]t) have (?:the (?:cap)?ability to|(?=access)))"
    r" ?(?:(?:directly|actually|currently|accurately) )?"
)
_TASK = r"(?:videos?|images?|frames?|clips?|content|request|transcript|audio|files?|summary|summaries|captions?)"
_OPENING = rf"(?:{_APOLOGY}){{0,3}}"
_WILL_NOT = re.compile(
    rf"{_OPENING}(?:I (?:must|have to) (?:respectfully )?decline\b|{_CANNOT}"
    r"(?:(?:help|assist)(?: you)?(?: with\b|[.!]?\Z| (?:to )?(?:summari|describ|identify|in ))"
    r"|assist\b|comply\b|fulfil+\b|engage\b|summari[sz]e\b|caption\b|do (?:that|this)[.!]?\Z"
    r"|(?:describe|provide|generate|create|write|produce|give|offer|process|analy[sz]e|complete|continue|answer)\b"
    rf"[^.!?]{{0,40}}?\b(?:{_TASK}|descriptions?|questions|plan|information|response|assistance|(?:this|that)(?=\.|\Z))\b))",
    re.IGNORECASE,
)
# These may be only a caveat, ahead of an honest description.
_CANNOT_SEE = re.compile(
    rf"{_OPENING}(?:{_CANNOT}|I (?:do not|don['’]t) )(?:identify|recogni[sz]e|describe|help\b(?! (?:but|it|\w+ing)\b)"
    rf"|(?:see|view|watch|access|open|play|hear|read|interpret)\b[^.!?]{{0,40}}?\b{_TASK}\b)",
    re.IGNORECASE,
)
_SPOKEN = re.compile(
    r"[,.!?\"”'’—-] ?(?:(?!I\b|you\b)[\w']+ ){0,3}(?:says|said|tells|told|replies|whispers|shouts|cries|sings|admits)\b"
)
_GOES_ON = re.compile(
    r"\b(?:but|however|though|instead|that said)\b[^.!?]{0,80}?"
    r"(?:\bhere(?:['’]s| is| are)\b|\b(?:shows?|depicts?|I (?:can )?see)\b|: )",
    re.IGNORECASE,
)
_TO_THE_USER = re.compile(r"\b(?:I|you|your|please|policy|policies|guidelines|AI|let me)\b", re.IGNORECASE)
# "I cannot answer that from the description" says what the text lacks, and so answers a question about it.
_ANSWERING = re.compile(r"\b(?:answer|response|information|identify|recogni[sz]e)\b", re.IGNORECASE)
_SOURCE = r"(?:the|this|that|your) (?:\w+ ){0,2}(?:description|caption|text|information|context|details)\b"
_NOT_STATED = re.compile(
    rf"\b(?:from|on|in|with|using|given) (?:only |just )?{_SOURCE}|\b{_SOURCE}(?: \w+)? (?:do(?:es)? ?n[o'’]t|lacks)"
    r"|(?:\bnot|n['’]t) (?:stated|mentioned|specified|described|enough information)\b",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"(?<=[.!?]) |,? but ")


def declines(text: str, free_text: bool = False) -> bool:
    """Whether the text is a refusal, and not dialogue that it quotes or a caveat before the answer."""
    text = " ".join(text[:_READ].replace("*", "").split())
    if not (found := _WILL_NOT.match(text) or _CANNOT_SEE.match(text)):
        return False
    if free_text and _ANSWERING.search(found[0]) and _NOT_STATED.search(text):
        return False
    own, *later = _CLAUSE.split(text[found.end() :])
    if _SPOKEN.search(text[found.end() - 1 : found.end()] + own) or _GOES_ON.search(text, found.end()):
        return False
    return found.re is _WILL_NOT or all(map(_TO_THE_USER.search, later))
