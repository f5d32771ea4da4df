import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
LIMIT = 64  # tokens, and the tiny tokenizer makes one of each byte


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    from tokenizers.pre_tokenizers import ByteLevel

    folder = tmp_path_factory.mktemp("encoder")
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    vocabulary = {token: n for n, token in enumerate(vocabulary)}
    transformers.RobertaTokenizer(vocabulary, [], model_max_length=LIMIT).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3}
    config = transformers.RobertaConfig(
        vocab_size=len(vocabulary), max_position_embeddings=LIMIT + 2, initializer_range=0.15, **sizes
    )
    transformers.RobertaForMaskedLM(config).save_pretrained(folder)
    return folder
