"""Fill NAME-cache with a reply to each sample of each row of NAME.jsonl: fill_cache.py NAME SAMPLES"""

import json
import sys
from itertools import islice
from pathlib import Path

from server import MESSAGE

from framejury.metrics.embedding.store import Store
from framejury.prompts.registry import find
from framejury.schemas.call import Call, Identity, Reply, now, request

name, samples = sys.argv[1], int(sys.argv[2])
prompt, judge = find(f"{name}.v1.jinja"), Identity(model="hosted_vllm/judge", settings={"temperature": 1})
reply = Reply(text=MESSAGE["content"], served_model="judge", date=now(), input_tokens=100, output_tokens=10)
store = Store(Path(f"{name}-cache", "calls"))
with Path(f"{name}.jsonl").open() as lines:
    questions = (prompt.render(json.loads(line)) for line in lines)
    calls = (Call.make(request(judge, question, n, 0), reply) for question in questions for n in range(samples))
    while chunk := list(islice(calls, 20_000)):
        store.add_all((call.key, call.line) for call in chunk)
