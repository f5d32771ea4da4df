"""Tune a vision chat model on the rows that `framejury curate` or `generate` exported. Needs the `train` extra.

    python examples/train.py runs/curated/sft.jsonl -o tuned
    framejury generate frame-captions clips.jsonl -m local/tuned -o runs/tuned

The files are trained one after another, which makes a curriculum. Then comes DPO, on each dpo.jsonl beside them.
"""

import argparse
import json
import os
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before the imports, which read it

import torch
from datasets import Dataset
from peft import LoraConfig
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, set_seed
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer


def read(path: Path) -> Dataset:
    """Prompts apart from their answers, so that only answers are learnt. Images are opened batch by batch."""
    rows = []
    with path.open(encoding="utf-8") as lines:
        for row in map(json.loads, filter(str.strip, lines)):
            if "messages" in row:
                turns = {"prompt": row["messages"][:-1], "completion": row["messages"][-1:]}
            else:
                turns = {name: row[name] for name in ("prompt", "chosen", "rejected")}
            rows.append(turns | {"images": row["images"]})

    def with_images(batch: dict) -> dict:
        return batch | {"images": [[Image.open(path.parent / name) for name in names] for names in batch["images"]]}

    return Dataset.from_list(rows).with_transform(with_images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="sft*.jsonl files, in training order")
    parser.add_argument("-o", "--out", type=Path, required=True, help="a new folder for the model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="a hub id or a folder")
    parser.add_argument("--steps", type=int, default=-1, help="for each file; the default is one epoch")
    parser.add_argument("--batch", type=int, default=8, help="rows in a step")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists. Name a new folder.")
    for path in args.files:
        if not path.is_file() or not path.stat().st_size:
            parser.error(f"{path} is missing or has no rows. Leave it out.")
    pairs = dict.fromkeys(path.resolve().with_name("dpo.jsonl") for path in args.files)
    stages = [(SFTTrainer, SFTConfig, 2e-4, read(path), path) for path in args.files]
    stages += [(DPOTrainer, DPOConfig, 1e-5, read(p), p) for p in pairs if p.is_file() and p.stat().st_size]

    set_seed(0)
    processor = AutoProcessor.from_pretrained(args.model)
    if hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False  # whole frames, as framejury shows them
    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=torch.float32)
    gpu = torch.cuda.is_available()
    for trainer_class, config_class, rate, rows, path in stages:
        print(f"{trainer_class.__name__}: {len(rows)} rows of {path}")
        config = config_class(
            output_dir=str(args.out),
            learning_rate=rate,
            num_train_epochs=1,
            max_steps=args.steps,
            per_device_train_batch_size=1,  # rows differ in their number of images, and some have none
            gradient_accumulation_steps=args.batch,
            max_length=None,  # cutting a row could cut its image tokens
            remove_unused_columns=False,
            use_cpu=not gpu,
            bf16=gpu and torch.cuda.is_bf16_supported(),
            activation_checkpointing=gpu,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        # The language model's attention; the vision tower stays frozen.
        lora = LoraConfig(r=16, lora_alpha=32, target_modules=r"(?!.*(vision|visual)).*\.[qkvo]_proj")
        trainer = trainer_class(model, args=config, train_dataset=rows, processing_class=processor, peft_config=lora)
        trainer.train()
        # Merged at every stage, so that DPO's reference, the model without its adapter, is the SFT model.
        model = trainer.model.merge_and_unload()
    model.config.get_text_config().use_cache = True  # training switches it off
    model.save_pretrained(args.out)
    processor.save_pretrained(args.out)
    print(f"Saved. Use it with -m local/{args.out}")


if __name__ == "__main__":
    main()
