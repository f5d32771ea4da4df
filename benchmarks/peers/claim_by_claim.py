"""The plain way to ask a local model: one transformers forward pass for each claim. Prints each probability.

python claim_by_claim.py MODEL QUESTIONS
"""

import json
import sys
from pathlib import Path

import torch
import transformers

name, questions = sys.argv[1], json.loads(Path(sys.argv[2]).read_bytes())
seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
model, tokenizer = kind.from_pretrained(name, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(name)


def single_tokens(*words: str) -> list[int]:
    spelt = tokenizer([("" if seq2seq else " ") + word for word in words], add_special_tokens=False)["input_ids"]
    return [tokens[0] for tokens in spelt if len(tokens) == 1]


yes, no = single_tokens("yes", "Yes", "true", "True"), single_tokens("no", "No", "false", "False")
chances = []
for question in questions:
    text = f"{question}\n\nAnswer yes or no."
    if seq2seq:
        text = text.replace("<", "[").replace(">", "]")  # T5's vocabulary lacks "<"
        inputs = tokenizer(text, return_tensors="pt") | {"decoder_input_ids": torch.zeros((1, 1), dtype=torch.long)}
    else:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
        inputs = tokenizer(f"{text}Answer:", add_special_tokens=False, return_tensors="pt") | {"logits_to_keep": 1}
    with torch.inference_mode():
        logits = model(**inputs, use_cache=False).logits[0, -1]
    chances.append(float(torch.sigmoid(logits[yes].logsumexp(0) - logits[no].logsumexp(0))))
print(json.dumps(chances))
