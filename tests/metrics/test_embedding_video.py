"""FactVC, EMScore and VideoScore: by hand, against plain forward passes of tiny random models, and with SigLIP."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import framejury
from framejury.metrics.embedding import dual
from support.commands import read_rows
from support.video_encoders import SIZES, clip, regression, stills, torch, transformers  # noqa: F401

SIGLIP = "google/siglip-base-patch16-224"
CAPTIONS = {
    "bigbuckbunny.mp4": "An animated rabbit in a green forest.",
    "bottle-detection.mp4": "Plastic water bottles stand on a table.",
    "flower.webm": "A red flower bud opens.",
    "friday.mp4": "A black and white film of people in an office.",
    "nasa_13013.mp4": "A NASA video about space science.",
}


def test_the_worked_example():
    tokens = np.array([[0.6, 0.8], [1, 0], [0.8, 0.6]])
    found = dual.against(dual.Side(tokens, tokens[-1], np.ones(3), np.ones(3)), [dual.video(np.eye(2))])
    figures = found.coarse, found.precision, found.factvc(0.75), found.emscore()
    assert figures == pytest.approx((0.98995, 0.86667, 0.89749, 0.93648), abs=5e-6)


def test_f1_has_no_pole_where_precision_and_recall_cancel():
    frames = np.array([[0.1, 0.995], [-0.3001, 0.954]])  # P is 0.1, and R is -0.10005
    token = np.array([[1.0, 0.0]])
    assert dual.against(dual.Side(token, token[0], np.ones(1), np.ones(1)), [dual.video(frames)]).f1 == 0


@pytest.fixture(scope="module")
def graphs(clip, stills, tmp_path_factory):
    """A cache that holds the graphs of both towers."""
    folder = tmp_path_factory.mktemp("graphs")
    framejury.score([{"id": 1, "candidate": "a", "frames": stills}], "emscore", encoder=clip, cache=folder)
    return folder


@pytest.fixture
def score(clip, graphs, monkeypatch, tmp_path):
    monkeypatch.setenv("FRAMEJURY_CACHE", str(graphs))
    usual = {"encoder": clip, "cache": tmp_path / "rows"}
    return lambda rows, metrics="factvc,emscore", **given: framejury.score(rows, metrics, **usual | given)


class Plain:
    """The definitions, one text at a time, straight through transformers."""

    def __init__(self, folder, stills):
        self.model = transformers.CLIPModel.from_pretrained(folder).requires_grad_(False)
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.pixels = self.processor(images=[Image.open(path) for path in stills], return_tensors="pt").pixel_values
        self.frames = self.model(self.ids("a"), self.pixels).image_embeds

    def ids(self, text):
        return self.processor.tokenizer(text, truncation=True, max_length=77, return_tensors="pt").input_ids

    def tokens(self, text):
        output = self.model(self.ids(text), self.pixels)
        tokens = unit(self.model.text_projection(output.text_model_output.last_hidden_state[0]))
        assert torch.allclose(tokens[-1], output.text_embeds[0], atol=1e-6)
        return tokens

    def weights(self, text, corpus, mean_end):
        ids = self.ids(text)[0].tolist()
        if not corpus:
            return torch.ones(len(ids))
        documents = [set(self.ids(one)[0].tolist()) for one in corpus]
        seen = set.union(*documents)
        idf = {n: math.log((len(corpus) + 1) / (sum(n in one for one in documents) + 1)) for n in {*ids, *seen}}
        end = sum(idf[n] for n in seen) / len(seen) if mean_end else 0
        return torch.tensor([*(idf[n] for n in ids[:-1]), end])

    def scores(self, text, references=None, corpus=None, alpha=0.75):
        own, found = self.tokens(text), []
        for reference in references or [None]:
            truth = self.tokens(reference) if reference else self.frames
            whole = truth[-1] if reference else unit(truth.mean(0))
            theirs = self.weights(reference, corpus, True) if reference else torch.ones(len(truth))
            cosines = own @ truth.T
            fact, em = (np.average(cosines.amax(1), weights=self.weights(text, corpus, end)) for end in (False, True))
            recall = np.average(cosines.amax(0), weights=theirs)
            found.append([float(own[-1] @ whole), fact, 2 * em * recall / (em + recall) * (em * recall > 0)])
        coarse, precision, f1 = np.max(found, axis=0)
        return np.array([(1 - alpha) * coarse + alpha * precision, (coarse + f1) / 2])


def unit(vectors):
    return vectors / vectors.norm(dim=-1, keepdim=True)


def values(run, metrics=("factvc", "emscore")):
    return np.array([run.scores[run.scores.metric == name].value for name in metrics], float).T


@pytest.fixture(scope="module")
def plain(clip, stills):
    return Plain(clip, stills)


@pytest.fixture
def rows(stills):
    return [
        {"id": "a", "candidate": "A dog runs.", "references": ["the dog jumps", "grass"], "frames": stills},
        {"id": "b", "candidate": "Snow falls quickly, by night", "references": ["it snows"], "frames": stills},
    ]


@pytest.mark.parametrize("idf", [False, True])
@pytest.mark.parametrize("mode", ["V", "T", "VT"])
def test_clip_scores_equal_a_plain_forward_pass(score, plain, rows, mode, idf):
    corpus = [text for row in rows for text in row["references"]] if idf else None
    expected = [
        np.mean([plain.scores(row["candidate"], row["references"] * (m == "T"), corpus, 0.6) for m in mode], axis=0)
        for row in rows
    ]
    assert np.abs(values(score(rows, mode=mode, idf=idf, alpha=0.6)) - expected).max() < 1e-5


def test_half_precision_is_close(score, plain, rows):
    expected = [plain.scores(row["candidate"]) for row in rows]
    assert np.abs(values(score(rows, precision="fp16")) - expected).max() < 1e-3


def test_the_mode_is_one_for_the_whole_run(score, rows):
    blind = [{name: value for name, value in row.items() if name != "frames"} for row in rows]
    assert ",T," in score(blind).to_dict()["signature"]
    mixed = score([rows[0], blind[1]], "factvc")
    assert ",V," in mixed.to_dict()["signature"]
    assert list(mixed.scores.status) == ["ok", "no-video"]


def test_a_long_text_is_flagged_as_cut_or_scored_by_sentence(score, plain, stills):
    first, second = (
        "A woman slices tomatoes and onions on a wooden board.",
        "Then she fries all of them in a large pan.",
    )
    rows = [{"id": "a", "candidate": f"{first} {second} {first}", "frames": stills}]
    whole = score(rows, out="whole")
    assert values(whole)[0] == pytest.approx(plain.scores(rows[0]["candidate"]), abs=1e-5)
    assert read_rows("whole/scores.jsonl")[0]["flags"] == ["cut"]
    assert read_rows("whole/grounding.jsonl")[0]["words"][-1] == {"word": "board.", "frame": None, "similarity": None}
    split = score(rows, by_sentence=True, out="split")
    assert values(split)[0] == pytest.approx((2 * plain.scores(first) + plain.scores(second)) / 3, abs=1e-5)
    assert read_rows("split/scores.jsonl")[0]["flags"] == []


@pytest.mark.parametrize("alone", [False, True])
def test_grounding_gives_each_word_its_best_frame(score, plain, rows, alone):
    score(rows[:1], "factvc", word_alone=alone, out="run")
    tokens = plain.tokens("A dog runs.")
    words = [plain.tokens(word)[-1:] for word in ("a", "dog", "runs")] if alone else tokens[1:-1].split([1, 3, 5])
    [line] = read_rows("run/grounding.jsonl")
    assert [word["word"] for word in line["words"]] == ["A", "dog", "runs."]
    for word, vectors in zip(line["words"], words, strict=True):
        cosines = (vectors @ plain.frames.T).mean(0).numpy()
        assert (word["frame"], word["similarity"]) == (cosines.argmax(), pytest.approx(cosines.max(), abs=1e-4))


def test_a_new_system_decodes_no_frame_and_a_long_video_comes_in_pieces(score, monkeypatch):
    from framejury.media import frames

    load, pieces = frames.load, []
    monkeypatch.setattr(frames, "load", lambda wanted: pieces.append(len(wanted)) or load(wanted))
    video = Path(framejury.__file__).parent / "demo" / "juice.mp4"
    row = {"id": "a", "candidate": "juice", "video": str(video)}
    score([row | {"system": name} for name in "xy"], fps=120, out="run")
    count = len(read_rows("run/items.jsonl")[0]["frames"])
    assert sum(pieces) == count > 256 and max(pieces) <= 16
    score([row | {"candidate": "a glass"}], fps=120)
    assert sum(pieces) == count
    score([row], out="usual")
    assert [frame["time"] for frame in read_rows("usual/items.jsonl")[0]["frames"]][:3] == [0.5, 1.5, 2.5]


def original_tower(width):
    """With the names and the packed attention weights of OpenAI's CLIP package."""
    nn = torch.nn
    mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 48), "c_proj": nn.Linear(48, width)})
    block = {"ln_1": nn.LayerNorm(width), "attn": nn.MultiheadAttention(width, 2), "ln_2": nn.LayerNorm(width)}
    return nn.ModuleDict({"resblocks": nn.ModuleList([nn.ModuleDict(block | {"mlp": mlp})])})


def through(tower, states, mask=None):
    [block] = tower.resblocks
    normed = block.ln_1(states)
    states = states + block.attn(normed, normed, normed, attn_mask=mask)[0]
    inner = block.mlp.c_fc(block.ln_2(states))
    return states + block.mlp.c_proj(inner * torch.sigmoid(1.702 * inner))


def test_a_checkpoint_in_the_original_clip_layout_gives_that_models_scores(score, plain, rows):
    nn, model, visual = torch.nn, torch.nn.Module(), torch.nn.Module()
    visual.conv1, visual.transformer = nn.Conv2d(3, 32, 8, 8, bias=False), original_tower(32)
    visual.ln_pre, visual.ln_post, model.ln_final = (nn.LayerNorm(32) for _ in range(3))
    visual.class_embedding, visual.positional_embedding = (nn.Parameter(torch.empty(n)) for n in (32, (5, 32)))
    visual.proj, model.text_projection = (nn.Parameter(torch.empty(32, 8)) for _ in range(2))
    model.visual, model.transformer, model.token_embedding = visual, original_tower(32), nn.Embedding(64, 32)
    model.positional_embedding, model.logit_scale = (nn.Parameter(torch.empty(n)) for n in ((77, 32), ()))
    torch.manual_seed(1)
    for weights in model.requires_grad_(False).parameters():
        weights.normal_(0, 0.3)
    torch.save(model.state_dict(), "tuned.pth")

    frames = []
    for patches in visual.conv1(plain.pixels).flatten(2).transpose(1, 2):
        states = visual.ln_pre(torch.cat([visual.class_embedding[None], patches]) + visual.positional_embedding)
        frames.append(unit(visual.ln_post(through(visual.transformer, states)[0]) @ visual.proj))
    frames, [ids] = torch.stack(frames), plain.ids(rows[0]["candidate"])
    states = model.token_embedding(ids) + model.positional_embedding[: len(ids)]
    states = through(model.transformer, states, torch.ones(len(ids), len(ids)).triu(1).bool())
    tokens = unit(model.ln_final(states) @ model.text_projection)
    expected = 0.25 * tokens[-1] @ unit(frames.mean(0)) + 0.75 * (tokens @ frames.T).amax(1).mean()

    assert ",stock," in score(rows[:1], "factvc").to_dict()["signature"]
    run = score(rows[:1], "factvc", checkpoint="tuned.pth")
    assert values(run, ["factvc"]).item() == pytest.approx(float(expected), abs=1e-5)
    assert ",tuned#" in run.to_dict()["signature"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"text_projection": MakesAFolder()}, "not a file of tensors alone"),
        ({"text_projection": torch.zeros(32, 9)}, "has the shape"),
        ({"adapter.weight": torch.zeros(1)}, "'adapter.weight' is unknown"),
    ],
)
def test_a_checkpoint_that_holds_code_or_does_not_fit_is_refused(score, rows, held, message):
    torch.save(held, "tuned.pth")
    with pytest.raises(framejury.InputError, match=message):
        score(rows, checkpoint="tuned.pth")
    assert not Path("unpickled").exists()


def test_with_siglip_each_clips_true_caption_wins(shared_data):
    rows = [
        {"id": clip, "system": about, "candidate": caption, "video": str(shared_data / "videos" / clip)}
        for clip in CAPTIONS
        for about, caption in CAPTIONS.items()
    ]
    scores = framejury.score(rows, "factvc,emscore", encoder=SIGLIP, frames=2).scores
    winners = scores.loc[scores.groupby(["metric", "id"]).value.idxmax()]
    assert len(winners) == 10 and list(winners.system) == list(winners.id)


def test_videoscore_equals_a_plain_forward_pass(regression, stills):
    folder, forward = regression
    Path("prompt.txt").write_bytes(b"Rate {this}:\r\n{text_prompt}\r\n")
    candidates = ["a dog", "an <image> of {x}", "", "long " * 100]
    rows = [{"id": str(n), "candidate": text, "frames": stills} for n, text in enumerate(candidates)]
    rows.append({"id": "many", "candidate": "a dog", "frames": [stills[0], stills[1]] * 48})
    scores = framejury.score(rows, "videoscore", encoder=folder, videoscore_prompt="prompt.txt").scores
    assert list(scores.status) == ["ok", "ok", "ok", "too-long", "ok"]
    expected = [
        forward("Rate {this}:\na dog\n", stills),
        forward("Rate {this}:\nan < image> of {x}\n", stills),
        0,
        forward("Rate {this}:\na dog\n", [stills[1]] * 48),
    ]
    assert list(scores.value.dropna()) == pytest.approx(expected, abs=1e-5)
    assert abs(expected[0] - expected[1]) > 1e-3 < abs(expected[0] - expected[3])


def test_videoscore_asks_for_its_prompt_and_its_head(regression, rows):
    import shutil

    from safetensors.torch import load_file, save_file

    with pytest.raises(framejury.InputError, match="--videoscore-prompt FILE"):
        framejury.score(rows, "videoscore", encoder=regression[0])
    Path("prompt.txt").write_text("{text_prompt}")
    shutil.copytree(regression[0], "headless")
    weights = load_file(regression[0] / "model.safetensors")
    save_file({name: v for name, v in weights.items() if name.startswith("model.")}, "headless/model.safetensors")
    with pytest.raises(framejury.InputError, match=r"no weights for 'score\.bias'"):
        framejury.score(rows, "videoscore", encoder="headless", videoscore_prompt="prompt.txt")
