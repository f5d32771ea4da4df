"""The tokenizers, and rows as integer tokens and n-gram counts. Each distinct text is tokenized and counted once."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from framejury.data.languages import CHARACTER, UNSPACED
from framejury.stats.pooling import Floats

Ints = NDArray[np.int64]
Tokenizer = Callable[[str], list[str]]


class Rows(NamedTuple):
    candidates: Sequence[str]
    references: Sequence[Sequence[str]]  # at least one for each candidate
    sets: Sequence[int]  # the set that each row is scored within, numbered from 0: CIDEr's idf is a set's own
    documents: Sequence[int] | None = None  # rows with one number count once in that idf; by default, each row counts


class Grams(NamedTuple):
    """The n-grams of one order, as a sparse table of texts by n-grams."""

    kinds: int  # the number of distinct n-grams
    spellings: Ints  # of each n-gram, ascending: its first n - 1 tokens' number, times the words, plus its last token
    starts: Ints  # text t has the entries from starts[t] to starts[t + 1]
    gram: NDArray[np.int32]
    times: NDArray[np.int32]
    # For each n-gram that a pair shares: the pair, and its entries in the candidate and in the reference.
    pair: Ints
    ours: Ints
    theirs: Ints


class Corpus:
    """A pair is a row with one of its references. Pairs are in the rows' order."""

    def __init__(self, rows: Rows, tokenize: Tokenizer) -> None:
        self.rows, self.tokenize = rows, tokenize
        references = list(chain.from_iterable(rows.references))
        self.texts = list(dict.fromkeys(chain(rows.candidates, references)))
        place = {text: n for n, text in enumerate(self.texts)}
        self.words = list(map(tokenize, self.texts))
        self.length = np.array(list(map(len, self.words)), dtype=np.int64)  # of each text
        self.candidate = np.array([place[text] for text in rows.candidates], dtype=np.int64)  # each row's text
        self.reference = np.array([place[text] for text in references], dtype=np.int64)  # each pair's text
        self.references = np.array(list(map(len, rows.references)), dtype=np.int64)  # how many each row has
        self.row = np.repeat(np.arange(len(self.candidate)), self.references)  # of each pair
        self.first = np.cumsum(self.references) - self.references  # each row's first pair
        self._orders: list[Grams] = []

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return {word: n for n, word in enumerate(dict.fromkeys(chain.from_iterable(self.words)))}

    @cached_property
    def tokens(self) -> Ints:
        """All texts' tokens as numbers, end to end."""
        numbers = map(self.vocabulary.__getitem__, chain.from_iterable(self.words))
        return np.fromiter(numbers, np.int64, self.length.sum())

    def grams(self, order: int) -> Grams:
        while len(self._orders) < order:
            self._orders.append(self._next_order())
        return self._orders[order - 1]

    def _next_order(self) -> Grams:
        """An n-gram is numbered by its first n - 1 tokens' number and its last token."""
        shorter, tokens = len(self._orders), self.tokens
        text = np.repeat(np.arange(len(self.texts)), self.length)
        if not shorter:
            self._at, self._numbers = np.arange(len(tokens)), tokens
            spellings = np.arange(len(self.vocabulary))
        else:
            fits = self._at + shorter < np.cumsum(self.length)[text[self._at]]
            self._at = self._at[fits]
            joined = self._numbers[fits] * self._orders[0].kinds + tokens[self._at + shorter]
            spellings, self._numbers = np.unique(joined, return_inverse=True)
        kinds = max(len(spellings), 1)
        keys, count = np.unique(text[self._at] * kinds + self._numbers, return_counts=True)
        starts = np.searchsorted(keys, np.arange(len(self.texts) + 1) * kinds)
        gram = keys % kinds
        pair, theirs = entries(starts, self.reference)
        ours, shared = find(keys, self.candidate[self.row[pair]] * kinds + gram[theirs])
        table = starts, gram.astype(np.int32), count.astype(np.int32)
        return Grams(kinds, spellings, *table, pair[shared], ours[shared], theirs[shared])


def entries(starts: Ints, texts: Ints) -> tuple[Ints, Ints]:
    """Every entry of each of `texts`: the text's position in `texts`, and the entry."""
    sizes = starts[texts + 1] - starts[texts]
    owner = np.repeat(np.arange(len(texts)), sizes)
    return owner, np.arange(len(owner)) + (starts[texts] - np.cumsum(sizes) + sizes)[owner]


def find(keys: Ints, wanted: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Where each of `wanted` is, or would go, in the sorted `keys`, and whether it is there."""
    place = np.searchsorted(keys, wanted)
    return place, keys.take(place, mode="clip") == wanted if len(keys) else np.zeros(len(wanted), np.bool_)


def ratio(above: Floats | Ints, below: Floats | Ints) -> Floats:
    """0 where `below` is 0."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below != 0)


# Penn Treebank tokens as the COCO caption scorer makes them: lower-cased, and without most punctuation.

_LETTER = r"[\p{L}\p{M}]"
_ALNUM = r"[\p{L}\p{M}\d]"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_PART = rf"(?:[dDoOlL]'{_ALNUM})?{_ALNUM}+"
_COMPOUND = rf"{_PART}(?:[-_\u2010\u2011]{_PART})*"
# The bounds keep the time linear in a long run of text with no space.
_HYPHENATED = r"[A-Za-z\d][A-Za-z\d.,]{0,60}(?:-(?:[A-Za-z](?:\.[A-Za-z])+\.|[A-Za-z\d]+))+"
_SLASHED = r"[A-Za-z\d]+(?:-[A-Za-z]+){0,2}"
_CLITIC = r"'(?i:[msd]|re|ve|ll)"
_ABBREVIATIONS = (
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn tenn va vt wis wyo "
    "inc co cos corp pty ltd plc rt bancorp dept bhd assn univ intl sys tel est ext sq jr sr bros ph.d blvd rd esq "
    "etc al seq bldg mr mrs ms dr drs prof profs sen sens rep reps atty lt col gen messrs gov govs adm rev maj sgt "
    "cpl pvt capt st ste ave pres lieut hon brig cmdr comdr pfc spc supt det mme mlle vs alex wm jos cie cf treas "
    "invt elec natl mfg mtg ft mt ph"
)
_SHORT = _ABBREVIATIONS.replace(".", "[.]").replace(" ", "|")
_STATES = "Ark|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash"  # abbreviations only with their capital

# At each place the rule that matches most wins, and the earlier of two equals. A rule's group is its token: what
# follows the group counts toward the match, and is read again.
_RULES = [
    regex.compile(rule)
    for rule in (
        r"(?i)(can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))(?:not|..)",
        r"(?i)('t)(?:is|was)",
        r"(</?[A-Za-z][\w:.-]*/?>|&amp;|&[lg]t;|&quot;)",
        rf"({_WORD}){_CLITIC}",
        r"(?i)([a-z]*[a-mo-z])n't",
        rf"({_WORD})",
        r"(?i)('n'|'n(?= )|'em|'till?|'cause|'[2-9]0s|'\d\d(?= )|[ldj]'|y'(?=\p{L})|(?:dunkin|somethin|ol)')",
        r"(?i)(c'mon|e'er|s'mores|ev'ry|li'l|nat'l|cont'd\.?|nor'easter|cap'n|c'est|pro-|anti-|c\+\+|[cf]#)",
        r"([A-HJ-XZn]'\p{L}{2,}|\p{L}+[aeiouyAEIOUY]'[aeiouA-Z]\p{L}*)",
        r"""(https?://[^ "<>|()]+[^ "<>|.!?(){},-])""",
        r"""((?:www\.(?:[\w-]{1,60}\.){1,5}[A-Za-z]{2,4}|(?:[a-z]{1,60}\.){1,5}(?:com|net|org|edu))"""
        r"""(?:/[^ "<>|()]+[^ "<>|.!?(){},-])?)""",
        r"""([A-Za-z\d][^ "<>|()]{0,60}@(?:[^ "<>|().]+\.)*[^ "<>|().]+|@[A-Za-z_]\w*|#\p{L}+)""",
        rf"({_CLITIC}|(?i:n't))[^A-Za-z]",
        r"(\d{1,2}[-/]\d{1,2}[-/]\d{2,4}|(?:\d{1,4}-)?\d{1,4}/\d{1,4})",
        r"([-+]?(?:\d*(?:[.:,]\d+)+|\d+))",
        rf"({_SLASHED}(?:\\?/{_SLASHED}){{1,2}})",
        rf"((?i:{_SHORT})\.)",
        rf"((?:{_STATES})\.|[A-Za-z](?:\.[A-Za-z])*\.)",
        rf"({_WORD}\.)[,;:]",
        rf"((?:{_HYPHENATED}|{_COMPOUND})\.)[,;:]",
        rf"({_HYPHENATED})",
        rf"({_COMPOUND})",
        r"([A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+|[A-Z]*\$)",
        r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z]",
        r"([-^x=~<>]_[-^x=~<>]|[?!]+|\*+|_+|@+|#+|-+|\.{3,}|<<|>>|''|.)",
    )
]
_DROPPED = regex.compile(r"""['"`“”‘„«»‹›…–—―‐‑.?!,:;\p{C}\p{Nl}\ufffd]|-{1,4}|\.{3,}|''|&quot;""")
_RENAMED = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "£": "#", "€": "$", "¢": "cents"}
    | {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
)
_WHOLE = {"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-", "&lt;": "<", "&gt;": ">"}
_UNREAD = regex.compile(r"[\U00010000-\U0010ffff\ufe00-\ufe0f]")  # the original skips these, and most emoji are such

# The two cases in which a full stop depends on the next word.
_OPENERS = (
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More Mr. Ms. Now "
    "Once One Other Our She Since So Some Such That The Their Then There These They This We What When While Yet You"
)
_NEXT_SENTENCE = frozenset(_OPENERS.split() + _OPENERS.upper().split() + [""])
_BEFORE_NUMBER = frozenset(["no.", "nos.", "fig.", "figs.", "art.", "ca.", "pp.", "op.", "prop."])
_STOP_IN_DOUBT = regex.compile(r"\.(?:(?<![A-Za-z]{2}\.)|\s+\d)")

# Nearly every piece is one word, at most with a stop or a comma after it, and needs no rule.
_PLAIN = regex.compile(rf"([a-z]+)(?<!not|na|ta|mme)(?:,|(?<!^(?:.|{_SHORT}|{_STATES.lower()}))\.)?")


def ptb(text: str) -> list[str]:
    pieces = text.split()
    if not _STOP_IN_DOUBT.search(text):
        return list(chain.from_iterable(map(_tokens, pieces)))
    tokens: list[str] = []
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=True):
        tokens += _tokens(piece)
        if piece[-1] == "." and tokens:
            if len(tokens[-1]) == 2 and tokens[-1][1] == "." and following in _NEXT_SENTENCE:
                tokens[-1] = tokens[-1][0]
            elif following[:1].isdigit() and piece.lower() in _BEFORE_NUMBER:
                tokens[-1] = piece.lower()
    return tokens


@lru_cache(maxsize=1 << 16)
def _tokens(piece: str) -> tuple[str, ...]:
    """The tokens of a piece of text with no space in it."""
    if plain := _PLAIN.fullmatch(piece.lower()):
        return (plain[1],)
    text = _UNREAD.sub(" ", piece).replace("’", "'").replace("\xad", "") + " "
    tokens, place = [], 0
    while place < len(text) - 1:
        best = max(filter(None, [rule.match(text, place) for rule in _RULES]), key=lambda found: found.end())
        token, place = best[1], best.end(1)
        if token != " " and not _DROPPED.fullmatch(token):
            tokens.append(_WHOLE.get(token) or token.lower().replace("&amp;", "&").translate(_RENAMED))
    return tuple(tokens)


_UNICODE = regex.compile(rf"(?V1){CHARACTER}|(?:[[\p{{L}}\p{{N}}]--[{UNSPACED}]]\p{{M}}*)+|\p{{So}}")
_ROUGE = regex.compile(
    rf"(?V1)[a-z0-9]+|{CHARACTER}|(?:[\p{{L}}--[\p{{Latin}}\p{{Common}}{UNSPACED}]]\p{{M}}*)+",
)
_ASCII_WORDS = {code: " " for code in range(128) if not chr(code).isalnum()}


def whitespace(text: str) -> list[str]:
    return text.lower().split()


def unicode(text: str) -> list[str]:
    """Words in any script, single characters in the unspaced ones, and symbols such as emoji."""
    return _UNICODE.findall(unicodedata.normalize("NFKC", text).casefold())


def rouge(text: str) -> list[str]:
    """rouge-score's runs of a-z and 0-9, and also the words of the other scripts, which it drops."""
    return text.lower().translate(_ASCII_WORDS).split() if text.isascii() else _ROUGE.findall(text.lower())


# By the names that signatures use. All lower-case, and a released one never changes.
TOKENIZERS: dict[str, Tokenizer] = {"ptb": ptb, "whitespace": whitespace, "unicode": unicode, "rouge": rouge}


@cache
def stemmed(tokenize: Tokenizer) -> Tokenizer:
    """With rouge-score's stemming. Its stemmer is NLTK's variant of Porter's, which Snowball's does not equal."""
    from nltk.stem.porter import PorterStemmer

    stem = lru_cache(1 << 16)(PorterStemmer().stem)
    return lambda text: [stem(token) if len(token) > 3 else token for token in tokenize(text)]
