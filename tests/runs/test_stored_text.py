"""The quick ways of reading and writing stored text give what the plain ways give."""

import base64
import hashlib
import json
import zlib
from pathlib import Path

import framejury
from framejury.reports.html.page import Privacy, pack
from framejury.runs import stored
from framejury.schemas.call import Call, Reply
from support.commands import write_rows


def test_a_call_loads_as_it_was_made():
    for text in ("plain", "é 😀 \x00", "cut \ud83d"):
        made = Call.make({"asked": text}, Reply(text=text, date="2026", cost_usd=0.1 + 0.2))
        assert Call.load(made.line) == Call.load(made.line, made.key) == made
        assert json.loads(made.line)["reply"] == {"text": text, "date": "2026", "cost_usd": 0.1 + 0.2, "finish": "stop"}


def test_a_files_hash_ignores_windows_line_ends_wherever_a_block_ends(monkeypatch):
    framejury.score(write_rows("rows.jsonl", [{"id": 1, "candidate": "a", "reference": "a"}]), ["rouge-1"], out="run")
    Path("run/text").write_bytes(b"one\r\ntwo\rthree\r\n\r\nfour")
    for size in range(1, 25):
        monkeypatch.setattr(stored, "_BLOCK", size)
        assert stored.StoredRun("run").sha256("text") == hashlib.sha256(b"one\ntwo\rthree\n\nfour").hexdigest()


def test_a_packed_page_hides_a_models_folder_in_any_script():
    def unpacked(text):
        return json.loads(zlib.decompress(base64.b64decode(text)).decode())

    privacy, path = Privacy([], []), 'local/C:\\Users\\José "李"\t\\judge'
    privacy._models = {path: ".../judge"}
    for name in ("café", "caf\udce9"):  # the second is a folder's name in Latin-1
        assert unpacked(pack([f"by {path} 😀", (0.1, None), name], privacy)) == ["by .../judge 😀", [0.1, None], name]
