"""The English words that the clause splitter knows."""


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
