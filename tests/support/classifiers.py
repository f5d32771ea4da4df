import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
T5, ENCODER = "google/flan-t5-small", "sentence-transformers/all-MiniLM-L6-v2"
DOG = "A brown dog runs on the beach."
ROW = {"id": "1", "claims": ["An animal runs.", "The dog is white.", "The dog does not run."], "references": [DOG]}


def tiny_classifier(folder, labels=("contradiction", "entailment", "neutral")):
    """Random weights and a context of 64 tokens. Its labels are not in the default model's order."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        **sizes, max_position_embeddings=64, initializer_range=0.5, id2label=dict(enumerate(labels))
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_classifier(tmp_path_factory.mktemp("classifier"))
