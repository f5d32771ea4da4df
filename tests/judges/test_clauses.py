"""Splitting a sentence into statements by rule. The expected statements are written by hand."""

import random
import re

import pytest

from framejury.judges.clauses import clauses

SPLIT = {
    "A man opens the door and walks in.": "A man opens the door. | A man walks in.",
    "Peel the onion and chop it.": "Peel the onion. | Chop it.",
    "The dog barks; the cat runs away.": "The dog barks. | The cat runs away.",
    "A girl sings while her brother plays the drums.": "A girl sings. | Her brother plays the drums.",
    "Ana is tired, but she finishes the race!": "Ana is tired. | She finishes the race.",
    "She took the key, opened the box, and smiled.": "She took the key. | She opened the box. | She smiled.",
    "A lady first stands and then bends over.": "A lady first stands. | A lady bends over.",
    "They enter the hall and sit down": "They enter the hall. | They sit down.",
    "He lifts the lid, then sniffs the soup.": "He lifts the lid. | He sniffs the soup.",
    "At noon, a boy in red kicks a ball and falls.": "At noon, a boy in red kicks a ball. | A boy in red falls.",
    "A cook adds salt and pepper and stirs the pot.": "A cook adds salt and pepper. | A cook stirs the pot.",
    "A man and a woman stand up and walk away.": "A man and a woman stand up. | A man and a woman walk away.",
    "A man waves, and a woman stands up and smiles.": "A man waves. | A woman stands up. | A woman smiles.",
}
WHOLE = [
    "",
    " ; , and ",
    # The sentence does not state its parts.
    "He does not open the door and walk in.",
    "He doesn’t smile, and she leaves.",
    "Nobody opens the door and walks in.",
    "Few people open the door and walk in.",
    "He opens the door and walks in, or he waits.",
    "He opens the door and walks in if it rains.",
    "Unless it rains, he opens the door and walks in.",
    "Touch the wire and you get a shock.",
    "She says he took the key and opened the box.",
    "He took the key and opened the box, Ana believes.",
    "He sits there, imagining he opens the door and walks in.",
    "In a dream, he opens the door and walks in.",
    'The sign reads "he opens the door and walks in".',
    "They try to open the door and walk in.",
    "He almost falls and breaks his leg.",
    "The boy proudly stands and walks away.",
    "They fail to lift the box and carry it.",
    # "And" joins nouns or adjectives.
    "A boy stands between the table and the dog bowls.",
    "She holds black and white cups.",
    "A waiter brings food and drinks to the table.",
    "The room has a bed and sinks.",
    "She buys coats and ties.",
    "She buys a hat, a coat, and two ties.",
    "He held a cup and a plate covered in sauce.",
    "He holds a cup and a plate filled with rice.",
    "The door was closed and locked.",
    # The second verb has another subject, or shares the object.
    "She greets a man who opens the door and walks in.",
    "She smiles as a man opens the door and walks in.",
    "They watch him open the door and walk in.",
    "A man dreads the dog barks and runs away.",
    "He washes and dries the cup.",
    "He picks up and throws the ball.",
    "He looks at and touches the vase.",
    # A phrase stays with its own clause.
    "They played a game; in the first round, she won the prize.",
    "She looks up, and as it falls, she moves forward.",
    "Un homme ouvre la porte et entre; il sourit.",
    "Jan is moe; Piet is blij.",
    "男人打开门，然后走进去。",
]


@pytest.mark.parametrize("sentence", SPLIT)
def test_a_sentence_is_split_into_what_it_states(sentence):
    assert clauses(sentence) == SPLIT[sentence].split(" | ")


@pytest.mark.parametrize("sentence", WHOLE)
def test_a_sentence_stays_whole_where_a_split_is_unsafe(sentence):
    assert clauses(sentence) == [sentence]


def test_a_sentence_of_more_than_150_words_stays_whole():
    assert len(clauses("He smiles" + " and smiles" * 74)) == 75
    assert len(clauses("He smiles" + " and smiles" * 75)) == 1


def test_no_word_is_lost_or_invented():
    def content(text):
        return set(re.findall(r"\w+", text.lower())) - {"and", "but", "then", "while"}

    rng, split = random.Random(0), 0
    subjects = ["a man", "she", "the tall girl in blue", "two dogs", "Émile", "", "", ""]
    actions = ["opens the door", "smiles", "walks in", "ran away", "lift it", "salt", "is 3.5 m tall", "", ","]
    for _ in range(1000):
        text = f"{rng.choice(subjects)} {rng.choice(actions)}"
        for _ in range(rng.randint(1, 4)):
            joint = rng.choice([" and", ", and", ";", ",", ", then", " while", " but"])
            text += f"{joint} {rng.choice(subjects)} {rng.choice(actions)}"
        facts = clauses(text + ".")
        assert content(" ".join(facts)) == content(text), text
        split += len(facts) > 1
    assert split > 100
