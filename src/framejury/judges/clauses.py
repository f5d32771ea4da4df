"""Splits an English sentence into short statements by rule, with no model."""

import re
from itertools import pairwise
from typing import NamedTuple

# The English words that the clause splitter knows.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Any of these can put the whole sentence in doubt, even from its end: "He leaves and she cries, Tom says."
DOUBT = _words(
    """no not never none nobody nothing neither nor cannot hardly barely scarcely rarely seldom few fewer only most or
    either if unless whether provided providing assuming otherwise else except would could might may must should almost
    nearly maybe perhaps possibly probably likely unlikely apparently seemingly supposedly allegedly reportedly
    presumably according respectively alternately sometimes false untrue said told thought swore swears heard hears
    wrote"""
)
DOUBT_VERBS = _words(
    """say tell ask claim state report announce explain insist admit deny argue suggest promise warn threaten allege
    reply think believe suppose suspect assume guess doubt wonder hope wish fear worry imagine dream pretend expect
    predict fantasize fantasy vision nightmare rumor rumour seem"""
)
# What follows one of these may belong to an inner clause.
INNER = _words("that who whom whose which what how why because so though although since once than")
INNER_VERBS = _words(
    "see watch let make help feel know realize realise notice learn decide agree plan want refuse fail"
)
TIME_LINKS = _words("as when while whereas where after before until")

DETERMINERS = _words("a an the his her its their my your our another this these those some both each several")
NUMBERS = _words("one two three four five six seven eight nine ten many other")
SUBJECTS = _words("he she it they we i you someone everyone there people")
OBJECTS = _words("a an the his her its their my your our another it him them himself herself itself themselves")
PLURALS = _words("they we i you people men women children both and")
PREPOSITIONS = _words(
    """of in on at to with by for from into onto over under behind beside near through across toward towards around
    above below inside outside against along past next opposite"""
)
PARTICLES = _words("up down out off away back forward backward forwards backwards ahead aside around over")
ADVERBS = _words(
    "then first still just also again now finally suddenly slowly quickly gently carefully immediately eventually"
)
AUXILIARIES = {"is": "singular", "has": "singular", "are": "plain", "have": "plain"} | dict.fromkeys(
    ["was", "were", "had"], "past"
)

# These make sense with no object, so "He smiles and waves" has no object that both verbs share.
INTRANSITIVE = _words(
    """appear arrive bark blink bow collapse come crawl crouch cry dance disappear emerge fall frown gaze glance go grin
    jump kneel laugh leap look nod pause rise run scream shout sigh sit sleep smile speak squat stand stare struggle
    stumble swim talk tremble vanish wait walk wander weep yawn"""
)
# These are often nouns too ("food and drinks"), so after "and" they need an object or a word such as "up".
NOUN_LIKE = _words(
    """attack bite block brush catch change chop cook cover cross cut dance drink drop face fight fold hand hit hug kick
    kiss land light lock mix move peel place play point press punch return ride roll shake shift slice slide spread
    sprinkle step stop strike swing switch touch turn wave wipe wrap dip display load pan sink lead scoop scratch tap
    tear tie"""
)
VERBS = (INTRANSITIVE | NOUN_LIKE).union(
    _words(
        """add adjust approach arrange attempt bake become begin bend blow boil break bring burst buy carry chase clean
        climb close continue crash dodge drag draw drive eat embrace enter examine exit extend fade fill find finish
        flee flip float fly follow fry get give grab greet hang hold hurry join keep knock lean leave lie lift lower
        meet offer open pass pick pour prepare pull push put raise reach read release remain remove reveal rinse rub
        rush send serve shoot show sing spin start stay stir stretch take throw toss try use visit wake wash wear widen
        write zoom accelerate apply attach bounce clap clutch crush dive drift explode flutter gather grasp hide insert
        kill lay lead pat pinch plunge pursue retreat seize shove sink slam slap smash squeeze sway tilt win"""
    )
)
# Past forms that equal the plain form, such as "put", are read as plain.
IRREGULAR_PAST = dict(
    pair.split(":")
    for pair in _words(
        """became:become began:begin blew:blow broke:break brought:bring bought:buy came:come caught:catch drank:drink
        drew:draw drove:drive ate:eat fell:fall fled:flee flew:fly found:find gave:give got:get held:hold kept:keep
        knelt:kneel knew:know left:leave made:make felt:feel met:meet ran:run rode:ride sang:sing sat:sit saw:see
        sent:send shook:shake slept:sleep spoke:speak stood:stand swam:swim threw:throw took:take went:go woke:wake
        wore:wear hid:hide led:lead sank:sink swung:swing tore:tear won:win"""
    )
)


# The rules. In doubt, the sentence stays whole.

_MOST_WORDS, _LONGEST_SUBJECT = 150, 14  # these also bound the work for each sentence
_UNSAFE = re.compile(r"""["“”„«»‘`()\[\]?:—]|--|(?<!\w)'|n['’]t\b|['’](?:d|ll)\b""", re.IGNORECASE)
_JOINT = re.compile(
    r"([,;] (?:(?:and|but|while|whereas) )?(?:then,? )?| (?:and|but|while|whereas) (?:then,? )?| then )"
)
_BEFORE_NOUN = DETERMINERS | NUMBERS | PREPOSITIONS | {"and"}
_OPENERS = PREPOSITIONS | TIME_LINKS | ADVERBS | {"afterwards", "during", "later", "meanwhile"}


class _Clause(NamedTuple):
    subject: list[str]  # empty in an imperative
    verb: str  # in its plain form
    form: str
    rest: list[str]  # in lower case


def _inflections(verb: str) -> dict[str, tuple[str, str]]:
    stem = re.sub(r"(?<=[^aeiou])y$", "i", verb)
    singular = stem + "es" if stem != verb or verb.endswith(("s", "x", "ch", "sh", "o")) else verb + "s"
    past = dict.fromkeys([stem.removesuffix("e") + "ed", verb + verb[-1] + "ed"], (verb, "past"))
    return past | {verb: (verb, "plain"), singular: (verb, "singular")}


_FORMS = {word: reading for verb in VERBS | INNER_VERBS | DOUBT_VERBS for word, reading in _inflections(verb).items()}
_FORMS |= {word: (verb, "past") for word, verb in IRREGULAR_PAST.items()}
_FORMS |= {word: ("be", form) for word, form in AUXILIARIES.items()}


def clauses(sentence: str) -> list[str]:
    """The statements of one sentence: "A man sits and smiles." gives "A man sits." and "A man smiles."."""
    words = _lower(sentence.split())
    if len(words) > _MOST_WORDS or _UNSAFE.search(sentence) or DOUBT & set(words):
        return [sentence]
    if DOUBT_VERBS & _stems(words) or not set(words) & (OBJECTS | SUBJECTS | {"and"}):
        return [sentence]  # reported speech, or no sign of English
    first, *pieces = _JOINT.split(" ".join(sentence.split()).rstrip(".!"))
    parts = [first]
    for previous, joint, piece in zip([first, *pieces[1::2]], pieces[::2], pieces[1::2], strict=False):
        # In "...; in the first round, he lost", the phrase belongs to what follows the comma.
        opening = joint == ", " and previous.split(" ")[0] in _OPENERS
        if not opening and (statement := _next_statement(parts[-1], joint, piece)):
            parts.append(statement)
        else:
            parts[-1] += joint + piece
    return [part[0].upper() + part[1:] + "." for part in parts] if len(parts) > 1 else [sentence]


def _next_statement(before: str, joint: str, after: str) -> str | None:
    """The text after the joint as a statement of its own, if that is safe."""
    left, words = _clause(before.split()), _lower(after.split())
    if not left or not words or INNER & set(left.rest) or INNER_VERBS & _stems([left.verb, *left.rest]):
        return None
    last = left.rest[-1] if left.rest else left.verb
    if "between" in left.rest or last in PREPOSITIONS - PARTICLES - {"in", "inside", "outside", "past"}:
        return None
    right = _clause(after.split())
    if right and right.subject:
        return after if _stands_alone(left, joint, right) else None
    if joint.startswith(";") and right and not left.subject:
        return after
    if "while" in joint or "whereas" in joint or not _shares_subject(left, joint, words):
        return None
    return " ".join([*left.subject, after])


def _stands_alone(left: _Clause, joint: str, right: _Clause) -> bool:
    if not left.subject or (left.form == "past") != (right.form == "past"):
        return False  # "Stir it and it thickens" is a condition, and "a cup placed there" is no clause
    if joint.startswith(";") or right.subject[0].lower() in SUBJECTS - {"it", "you", "people"}:
        return True
    if right.form == "past" and right.verb not in INTRANSITIVE | {"be"} and not _has_object(right.rest):
        return False
    if joint == " and ":  # it may join two nouns: "as a cat and a dog run"
        return right.form != "plain" and not _has_inner_clause(left)
    return right.verb not in NOUN_LIKE or bool(right.rest)


def _shares_subject(left: _Clause, joint: str, words: list[str]) -> bool:
    word, *rest = words[1:] if words[0] in ADVERBS and words[1:] else words
    verb, form = _FORMS.get(word, ("", ""))
    if not verb and "then" in joint and _has_object(rest) and word.endswith("s") and word not in _BEFORE_NOUN:
        form = "singular"  # a verb that is not listed: ", then pinches the dough"
    if form != left.form or _has_inner_clause(left) or "there" in _lower(left.subject) or rest[:1] == ["of"]:
        return False
    if left.verb not in INTRANSITIVE and set(left.rest) <= PARTICLES | ADVERBS and _has_object(rest):
        return False  # "washes and dries the cup"
    if left.verb not in INTRANSITIVE and not left.rest:
        return False
    if left.subject and left.subject[-1].islower() and left.subject[-1].endswith("ly"):
        return False  # the adverb in "He proudly stands and walks" would be repeated with the subject
    if form != "singular" and (left.verb == "be" or (form == "plain" and "to" in left.rest)):
        return False  # "was caught and held", "try to stand and walk"
    if "then" in joint or _has_object(rest) or (rest and rest[0] in PARTICLES - {"over", "around"}):
        return True
    if form == "singular":  # unless it may be the second of two plural nouns
        return verb not in NOUN_LIKE and not (left.rest and left.rest[-1].endswith("s"))
    return verb in INTRANSITIVE - NOUN_LIKE


def _clause(words: list[str]) -> _Clause | None:
    """The subject and the first verb, where both are plain to see."""
    lower, start = _lower(words), 0
    for at, word in enumerate(lower):
        verb, form = _FORMS.get(word, ("", ""))
        subject, rest = lower[start:at], lower[at + 1 :]
        if verb and not subject and form == "plain" and (_has_object(rest) or PARTICLES & set(rest[:1])):
            return _Clause([], verb, form, rest)
        if verb and subject and _is_verb(lower, at) and words[at].islower():
            if form == "plain" and not any(one in PLURALS or re.search(r"[^'’s]s$", one) for one in subject):
                continue
            end = at - 1 if subject[-1] in ADVERBS else at
            return _Clause(words[start:end], verb, form, rest) if _is_subject(words[start:end]) else None
        if words[at].endswith(",") and not start and lower[0] in _OPENERS:
            start = at + 1  # "In the kitchen, a man ..."
    return None


def _is_verb(words: list[str], at: int) -> bool:
    verb, form = _FORMS.get(words[at], ("", ""))
    if not verb or (at and (words[at - 1] in _BEFORE_NOUN or words[at - 1].endswith(("'s", "’s")))):
        return False
    following = words[at + 1] if words[at + 1 :] else ""
    passive = form == "past" and verb not in INTRANSITIVE | {"be"} and following in ("by", "with", "in")
    return not passive and following != "of"


def _is_subject(words: list[str]) -> bool:
    lower = _lower(words)
    if not 0 < len(words) <= _LONGEST_SUBJECT or any(word.endswith((",", ";")) for word in words):
        return False
    if set(lower) & (INNER | TIME_LINKS | ADVERBS | {"but"}) or set(lower[1:]) & SUBJECTS:
        return False
    if lower[0] in SUBJECTS:
        return len(words) == 1 or lower[1] in ("and", "both", "all", "in")
    # A second noun phrase with nothing to attach it means that a verb was missed: "A man dreads the dog ...".
    attached = all(
        before in _BEFORE_NOUN or before.endswith("ing") for before, word in pairwise(lower) if word in DETERMINERS
    )
    name = words[0][0].isupper() and lower[0] not in PREPOSITIONS and not lower[0].endswith("ing")
    return attached and (lower[0] in DETERMINERS | NUMBERS or name)


def _has_inner_clause(clause: _Clause) -> bool:
    """Whether another verb, which may have another subject, follows the first."""
    rest = clause.rest
    verbs = (at for at, word in enumerate(rest) if _is_verb(rest, at) and _FORMS[word][1] == clause.form)
    return bool(set(rest) & (TIME_LINKS | SUBJECTS - {"it", "you", "people"})) or any(True for _ in verbs)


def _has_object(rest: list[str]) -> bool:
    return bool(rest) and rest[0] in OBJECTS


def _stems(words: list[str]) -> set[str]:
    """The plain forms of the known verbs among the words, those in -ing included."""
    plain = [word.removesuffix("ing") + end for word in words if word.endswith("ing") for end in ("", "e")]
    return {_FORMS[word][0] for word in words + plain if word in _FORMS}


def _lower(words: list[str]) -> list[str]:
    return [word.lower().strip(",;.!") for word in words]
