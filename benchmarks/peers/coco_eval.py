"""BLEU, METEOR, ROUGE-L and CIDEr-D from pycocoevalcap, called as its own evaluation calls them. Needs Java.

python coco_eval.py ROWS.jsonl
"""

import json
import sys
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

rows = [json.loads(line) for line in Path(sys.argv[1]).read_bytes().splitlines()]
truth = PTBTokenizer().tokenize({row["id"]: [{"caption": text} for text in row["references"]] for row in rows})
said = PTBTokenizer().tokenize({row["id"]: [{"caption": row["candidate"]}] for row in rows})
figures = {f"bleu-{n}": value for n, value in enumerate(Bleu(4).compute_score(truth, said, verbose=0)[0], 1)}
for name, scorer in {"meteor": Meteor, "rouge-l-coco": Rouge, "cider-d": Cider}.items():
    figures[name] = float(scorer().compute_score(truth, said)[0])
print(json.dumps({"results": [{"metric": name, "value": value} for name, value in figures.items()]}))
