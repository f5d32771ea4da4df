from framejury.models.parsing.reading import read
from framejury.schemas.answers import Answer
from framejury.schemas.call import Reply

BOOL = Answer(type="bool")
FIVE = Answer(type="scale", min=1, max=5)
DIMS = Answer(type="scale", min=1, max=5, dimensions=("faithfulness", "visual faithfulness"))
STEP = Answer(type="choice", options=("progress", "no-progress", "uncertain"))
PICK = Answer(type="choice", options_from="captions", none_option="None of these: no caption fits.").lettered(
    ["A man sits.", "A man sits down slowly.", "The dog runs."]
)
LIST = Answer(type="list")
TEXT = Answer(type="text")
SCORES = {"faithfulness": 4, "visual faithfulness": 2}


def each(answer, count=3):
    return answer.model_copy(update={"each": "claims", "count": count})


def entry_values(text, answer, asked="", finish="stop"):
    """Each entry's value, or the status of a reply that fails whole."""
    reading = read(Reply(text=text, finish=finish, date=""), asked, answer, False)
    if reading.value is None:
        return reading.status
    assert (reading.status == "ok") == all(entry.status == "ok" for entry in reading.value)
    return [entry.value for entry in reading.value]
