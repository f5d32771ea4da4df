from contextlib import contextmanager
from pathlib import Path

from framejury.rating.ratings_file import RatingsFile
from framejury.rating.server import application
from framejury.rating.study import prepare


@contextmanager
def served(source, out="r.jsonl", form=None, sample=None, seed=0, **settings):
    """A client of the application, with no socket. The token is T."""
    study = prepare([str(source)], form, sample, seed, **settings)
    with RatingsFile(Path(out), study) as ratings_file:
        yield application(study, ratings_file, "", "T", {"localhost"}).test_client()


def get(client, rater="Ann", **query):
    return client.get("/T/api/page", query_string={"rater": rater, **query}).json
