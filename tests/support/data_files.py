import json
from pathlib import Path

from framejury.data.items import load_items
from framejury.schemas.item import Needs
from framejury.schemas.settings import DataSettings

TEXTS = Needs("test", {"candidate": "text", "references": "texts"})


class Memo(dict):
    add = dict.setdefault


def load(data, needs=TEXTS, whole=False, **given):
    return load_items(data, needs, DataSettings(**given), Memo(), whole=whole).checked()


def read(data, **given):
    return [(item.id, item.candidate, item.references) for item in load(data, **given).items]


def save(name, content, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
    return name
