"""The marks that models put around their own words. Judges' replies and systems' candidates share this table."""

import re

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
# What stands around the answer itself.
_BOXES = [
    ("<|begin_of_box|>", "<|end_of_box|>"),  # GLM
    ("<|begin_of_solution|>", "<|end_of_solution|>"),
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|START_TEXT|>", "<|END_TEXT|>"),
]
# What starts the model's turn. The prompt may stand before it.
_OWN_TURN = (
    r"<\|im_start\|>assistant|<start_of_turn>model|<\|turn>model|<\|assistant\|>|<｜Assistant｜>|\[/INST\]"
    r"|<\|start_(?:header_id|of_role)\|>assistant<\|end_(?:header_id|of_role)\|>"
)
# A tokenizer's special token: the start or end of a text or a turn, or padding.
_SPECIAL = (
    r"<[|｜][\w▁]{1,40}+[|｜]>|<(?:/?s|bos|eos|pad|start_of_turn|end_of_turn|end_of_utterance|turn\||\|turn)>"
    r"|\[(?:CLS|SEP|PAD|BOS|EOS|INST)\]"
)

_QUOTES = "\"'`“”‘’"
THINKING_TAG = "(?P<open>{})|(?P<close>{})".format(*map("|".join, zip(*_THINKING, strict=True)))

# gpt-oss, decoded without its special tokens: the channels' names run into the words around them.
_BARE_CHANNELS = re.compile(r"(?:(?:assistant)?analysis(.*?))?assistantfinal(?:\s?json(?=\s*+[{\[]))?", re.DOTALL)
_BARE_ANALYSIS = re.compile(r"(?:assistant)?analysis(?=[A-Z][a-z]*+[ ,'’])")
_PROMPT = re.compile(rf"(?:{_OWN_TURN})|(?:{_SPECIAL}).*?(?:{_OWN_TURN})", re.DOTALL)
_BOX = re.compile("|".join(re.escape(mark) for box in _BOXES for mark in box))
_SPECIALS = re.compile(rf"(?:(?:{_SPECIAL})\s*+)++")
_NEXT_TURN = re.compile(r"[>\]][ \t]*+\n|<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<\|user\|>")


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
        elif tokens.end() == len(text) or (_NEXT_TURN.search(tokens[0]) and not text[tokens.start() - 1].isspace()):
            return text[start : tokens.start()].rstrip()
    return text[start:]


def is_quoted(mark: re.Match[str]) -> bool:
    """Whether it stands alone between quotation marks."""
    text, (start, end) = mark.string, mark.span()
    return start > 0 and end < len(text) and text[start - 1] in _QUOTES and text[end] in _QUOTES
