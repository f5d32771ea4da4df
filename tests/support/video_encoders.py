import string

import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1}


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    folder, noise = tmp_path_factory.mktemp("stills"), np.random.default_rng(0)
    for n in range(3):
        Image.fromarray(noise.integers(0, 256, (3, 4, 3), np.uint8)).resize((56, 42)).save(folder / f"{n}.png")
    return [str(folder / f"{n}.png") for n in range(3)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Its tokenizer makes one token of each character."""
    folder = tmp_path_factory.mktemp("clip")
    letters = string.ascii_lowercase + ".,<|>"
    vocabulary = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({token: n for n, token in enumerate(vocabulary)}, [])
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    transformers.CLIPProcessor(images, tokenizer).save_pretrained(folder)
    text = {"vocab_size": len(vocabulary), "bos_token_id": len(vocabulary) - 2, "eos_token_id": len(vocabulary) - 1}
    vision = {"image_size": 16, "patch_size": 8}
    torch.manual_seed(0)
    model = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=SIZES | text, vision_config=SIZES | vision, projection_dim=8)
    )
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    """A folder laid out as the released checkpoints are, and a plain forward pass of it."""
    from safetensors.torch import save_file
    from tokenizers.pre_tokenizers import ByteLevel

    folder = tmp_path_factory.mktemp("videoscore")
    vocabulary = {token: n for n, token in enumerate(["<s>", "<pad>", "</s>", *sorted(ByteLevel.alphabet())])}
    images = transformers.Idefics2ImageProcessor(size={"shortest_edge": 16, "longest_edge": 32})
    processor = transformers.Idefics2Processor(images, transformers.GPT2Tokenizer(vocabulary, []), image_seq_len=2)
    processor.save_pretrained(folder)
    text = {"vocab_size": len(processor.tokenizer), "num_key_value_heads": 1, "max_position_embeddings": 400}
    perceiver = {"hidden_size": 32, "resampler_n_latents": 2, "resampler_depth": 1, "resampler_head_dim": 8}
    config = transformers.Idefics2Config(
        text_config=SIZES | text | {"model_type": "mistral"},
        vision_config=SIZES | {"image_size": 32, "patch_size": 8},
        perceiver_config=perceiver,
        image_token_id=processor.image_token_id,
        architectures=["Idefics2ForSequenceClassification"],
    )
    config.save_pretrained(folder)
    torch.manual_seed(0)
    network = torch.nn.ModuleDict({"model": transformers.Idefics2Model(config), "score": torch.nn.Linear(32, 5)})
    for weights in network.eval().requires_grad_(False).parameters():
        weights.normal_(0, 0.3)
    save_file(network.state_dict(), folder / "model.safetensors")

    def forward(text, paths):
        inputs = processor(
            text=text + "<image> " * len(paths), images=list(map(Image.open, paths)), return_tensors="pt"
        )
        return float(network.score(network.model(**inputs).last_hidden_state)[0, -1, 3])

    return folder, forward
