"""`transcribe --from screen`, with the real OCR, on slides whose text and times are known."""

import hashlib
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import framejury
from framejury.data.transcripts import read_lines
from framejury.files import file_sha256
from framejury.transcription import slides as ocr
from framejury.transcription.slides import Screen, Text, each_once
from support.commands import read_rows
from support.manual import ROOT
from support.talks import slide, write

pytest.importorskip("rapidocr")

INTRO = ["Judging summaries", "Why people are slow"]
METHOD = ["Our method", "Split the text into claims", "Ask a panel"]
RESULTS = ["Results", "Accuracy is 71 percent"]
READ = {}


@pytest.fixture(autouse=True)
def _each_picture_is_read_once(monkeypatch):
    """Many tests show the same slides, and the OCR reads the same pixels alike."""
    read_frame = ocr.read_frame

    def remembered(frame, *how):
        key = hashlib.sha256(frame.to_ndarray().tobytes()).digest(), frame.width, frame.rotation, *how
        if key not in READ:
            READ[key] = read_frame(frame, *how)
        return list(READ[key])

    monkeypatch.setattr(ocr, "read_frame", remembered)


@pytest.fixture
def frames_read(monkeypatch):
    """Grows by one each time the OCR is asked."""
    made, read_frame = [], ocr.read_frame
    monkeypatch.setattr(ocr, "read_frame", lambda *given: made.append(1) or read_frame(*given))
    return made


def shown(*slides):
    """Pairs of lines and seconds, at two pictures a second."""
    return [picture for lines, seconds in slides for picture in [slide(lines)] * round(2 * seconds)]


def slides_of(path):
    assert framejury.transcribe(path, "out", source="screen", overwrite=True).ok
    lines = read_rows("out/transcripts.jsonl")[-1]["transcript"]
    return [(line["start"], line["end"], line["text"].split("\n")) for line in lines]


def test_three_slides_give_three_texts_each_once_and_a_second_run_reads_nothing(cli, frames_read):
    write("talk.mp4", shown((INTRO, 4), (METHOD, 6), (RESULTS, 3)))
    assert cli("transcribe", "talk.mp4", "--from", "screen", "-o", "out").exit_code == 0
    assert Path("out/talk.vtt").read_text() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:04.000\nJudging summaries\nWhy people are slow\n"
        "\n00:00:04.000 --> 00:00:10.000\nOur method\nSplit the text into claims\nAsk a panel\n"
        "\n00:00:10.000 --> 00:00:13.000\nResults\nAccuracy is 71 percent\n"
    )
    assert len(frames_read) == 3
    Path("talk.mp4").rename("renamed.mp4")
    assert slides_of("renamed.mp4") == [(0, 4, INTRO), (4, 10, METHOD), (10, 13, RESULTS)]
    assert len(frames_read) == 3


def test_a_slide_that_builds_up_or_comes_back_is_there_once_and_a_new_digit_is_a_new_slide():
    better = ["Results", "Accuracy is 74 percent"]
    talk = shown((METHOD[:2], 2), (METHOD, 2), (RESULTS, 2), (better, 2), (METHOD, 2), (INTRO, 0.5))
    assert slides_of(write("talk.mp4", talk)) == [(0, 4, METHOD), (4, 6, RESULTS), (6, 8, better), (10, 10.5, INTRO)]


@pytest.mark.parametrize(
    "slides",
    [
        [["Marathon record", "2:01:09"], ["Schedule", "Lunch is at", "12:30"]],
        [["Price", "It costs $40"], ["Price", "It costs 40%"]],
        [["Outline", "Method", "Results"], ["Outline", "Results", "Method"]],
    ],
)
def test_times_signs_and_the_order_of_lines_are_content(slides):
    assert [lines for _, _, lines in slides_of(write("talk.mp4", shown(*((one, 3) for one in slides))))] == slides


def test_a_clock_at_the_edge_is_left_out_and_lines_may_move_up_for_a_new_one():
    def screen(start, top, lines):
        texts = [Text(line, (0.1, top + n / 10, 0.5, top + n / 10 + 0.05), 0.99) for n, line in enumerate(lines)]
        return Screen(start, [*texts, Text(f"0:0{start}", (0.9, 0.92, 0.98, 0.97), 0.99)])

    lines = each_once([screen(0, 0.4, METHOD[:2]), screen(2, 0.3, METHOD), screen(5, 0, [])])
    assert lines == [(0, 5, "\n".join(METHOD))]


def test_a_video_that_fails_later_keeps_its_transcript():
    row = {"id": "talk", "video": write("talk.mp4", shown((INTRO, 2)))}
    framejury.transcribe([row], "out", source="screen")
    before = {name: Path("out", name).read_bytes() for name in ("talk.vtt", "transcripts.jsonl")}
    outcome = framejury.transcribe([row | {"start": 900}], "out", source="screen")
    assert not outcome.ok and any("keeps its earlier transcript" in one for one in outcome.warnings)
    assert {name: Path("out", name).read_bytes() for name in before} == before
    framejury.transcribe([row | {"start": 900}], "out", source="screen", overwrite=True)
    assert not Path("out/talk.vtt").exists()


def test_a_speaker_and_a_pointer_cause_few_frames_to_be_read(frames_read):
    with av.open(ROOT / "src/framejury/demo/bunny.mp4") as clip:
        speaker = [frame.to_image(width=160, height=120) for frame in clip.decode(video=0)]
    pictures, dice = [], np.random.default_rng(0)
    for n, picture in enumerate(shown((INTRO, 20), (METHOD, 20))):
        image = Image.fromarray(picture)
        image.paste(speaker[n * 5 % len(speaker)], (470, 230))
        if n % 8 < 4:  # it moves for two seconds, and rests for two
            x, y = dice.integers(20, 440), dice.integers(20, 340)
        ImageDraw.Draw(image).polygon([(x, y), (x, y + 11), (x + 7, y + 8)], fill="black")
        pictures.append(np.asarray(image))
    assert slides_of(write("talk.mp4", pictures)) == [(0, 20, INTRO), (20, 40, METHOD)]
    assert len(frames_read) <= 6  # of 80 pictures


def test_a_pointer_that_rests_on_the_words_makes_no_new_slide(frames_read):
    pictures = shown((RESULTS, 14))
    for n, x in enumerate([300, 200, 150, *[100] * 21], 4):
        pictures[n] = pictures[n].copy()
        pictures[n][76:88, x : x + 8][np.tri(12, 8, dtype=bool)] = 0
    assert slides_of(write("talk.mp4", pictures)) == [(0, 14, RESULTS)]
    assert len(frames_read) == 2  # at the start, and once the pointer has rested for long


def test_one_new_letter_is_noticed_while_a_pointer_moves(frames_read):
    first, second = ["We test model A"], ["We test model B"]
    pictures = [picture.copy() for picture in shown((first, 3), (second, 4))]
    for n, picture in enumerate(pictures):
        picture[250:262, 300 + 12 * n : 308 + 12 * n][np.tri(12, 8, dtype=bool)] = 0
    assert slides_of(write("talk.mp4", pictures)) == [(0, 3, first), (3, 7, second)]
    assert len(frames_read) == 2


def test_a_slide_after_a_slow_fade_is_read_and_the_fade_is_not():
    fade = [(slide(INTRO) * (1 - share) + slide(METHOD) * share).astype(np.uint8) for share in np.linspace(0, 1, 9)]
    first, second = slides_of(write("talk.mp4", [*shown((INTRO, 2)), *fade, *shown((METHOD, 4))]))
    assert (first[2], second[2]) == (INTRO, METHOD)
    assert 2 < second[0] <= 6.5  # during the fade


def test_a_segment_gets_the_slides_that_are_shown_in_it():
    video = write("talk.mp4", shown((INTRO, 8), (RESULTS, 2), (INTRO, 2)))
    spans = [(0, 2), (7, 9), (7.8, 10), (10, 30)]
    rows = [{"id": n, "video": video, "start": start, "end": end} for n, (start, end) in enumerate(spans)]
    assert framejury.transcribe(rows, "out", source="screen").ok
    intro, results = "\n".join(INTRO), "\n".join(RESULTS)
    assert [[tuple(line.values()) for line in row["transcript"]] for row in read_rows("out/transcripts.jsonl")] == [
        [(0, 2, intro)],
        [(7, 8, intro), (8, 9, results)],
        [(8, 10, results)],
        [(10, 12, intro)],
    ]


def test_text_over_a_picture_that_never_rests_is_read():
    dice, pictures = np.random.default_rng(0), []
    for picture in shown((["Breaking news"], 5), (["Weather today"], 11)):
        ground = dice.integers(120, 256, (9, 16, 1), np.uint8).repeat(40, 0).repeat(40, 1)
        pictures.append(np.minimum(picture, ground))
    assert [text for _, _, text in slides_of(write("news.mp4", pictures))] == [["Breaking news"], ["Weather today"]]


def test_markup_on_a_slide_stays_text():
    lines = ["Input --> output", "Use <b> & </b> tags"]
    assert slides_of(write("talk.mp4", shown((lines, 2)))) == [(0, 2, lines)]
    assert [line["text"] for line in read_lines(Path("out/talk.vtt"))] == [" ".join(lines)]


def test_an_interrupted_job_does_not_read_a_slide_twice(frames_read, monkeypatch):
    write("talk.mp4", shown((INTRO, 2), (RESULTS, 2)))
    counted = ocr.read_frame

    def first_only(*given):
        if frames_read:
            raise KeyboardInterrupt
        return counted(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ocr, "read_frame", first_only)
        slides_of("talk.mp4")
    assert slides_of("talk.mp4") == [(0, 2, INTRO), (2, 4, RESULTS)]
    assert len(frames_read) == 2


def test_opencv_that_needs_libgl_gives_the_cure(monkeypatch):
    ocr._engine.cache_clear()
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(framejury.InputError, match="opencv-python-headless"):
        slides_of(write("talk.mp4", shown((["A slide that no other test shows"], 2))))


def screens(*texts):
    """One a second, and then the end. A line is (text, row, confidence)."""
    lines = [[Text(text, (0.1, row / 10, 0.9, (row + 1) / 10), sure) for text, row, sure in one] for one in texts]
    return [Screen(float(n), one) for n, one in enumerate([*lines, []])]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([("The results of model A", 1, 1)], [("The results of model B", 1, 1)], 2),
        ([("The results of a model", 1, 1)], [("The resu1ts of a model", 1, 0.9)], 2),  # a digit is never guessed
        ([("The results of a model", 1, 1)], [("The resuks of a model", 1, 0.9)], 1),  # under the pointer
        ([("Plan", 1, 1), ("Results", 3, 1)], [("Results", 5, 1)], 2),  # a title page after the agenda
        ([("Plan", 1, 1), ("Results", 3, 1)], [("Plan", 1, 1)], 1),  # the speaker stands in front
        ([("Plan", 1, 1), ("10:41", 9, 1)], [("Plan", 1, 1), ("10:42", 9, 1)], 1),
        ([("The errors increase with length", 1, 0.97)], [("The errors decrease with length", 1, 1)], 2),
        ([("We find p < 0.05", 1, 1)], [("We find p > 0.05", 1, 1)], 2),
        ([("> A bullet", 1, 1)], [("• A bullet", 1, 1)], 1),
        ([("Loss is 1.5", 1, 1)], [("Loss is 15", 1, 1)], 2),
    ],
)
def test_what_counts_as_another_slide(first, second, expected):
    lines = each_once(screens(first, second))
    assert len(lines) == expected
    assert lines[0].text.startswith(first[0][0])


def in_any_script(*lines):
    """A video of one slide, in a font that has more than Latin letters."""
    font = ImageFont.truetype(Path(pytest.importorskip("matplotlib").get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 24)
    image = Image.new("RGB", (640, 360), "white")
    ImageDraw.Draw(image).text((40, 30), "\n".join(lines), "black", font, spacing=24)
    return write("talk.mp4", [np.asarray(image)] * 4)


@pytest.mark.parametrize(
    ("lines", "language"),
    [
        (["Результаты эксперимента", "Точность выросла на", "12"], None),
        (["Результаты эксперимента", "12"], "en"),
        ([*METHOD, "Our model is called Жираф and is fast"], None),
        (["Kết quả thí nghiệm"], None),
        (["Việt Nam"], None),
        (["Giới thiệu"], "vi"),
        (["Αποτελέσματα πειράματος"], None),
        (["תוצאות הניסוי", "12"], "he"),
    ],
)
def test_a_script_that_the_model_lacks_fails_the_video(lines, language):
    outcome = framejury.transcribe(in_any_script(*lines), "out", source="screen", language=language).to_dict()
    (result,) = outcome["results"]
    assert result["status"] == "unknown-language" and "--language" in result["reason"]
    assert not outcome["ok"] and not Path("out/talk.vtt").exists()


def test_with_a_language_a_little_unread_text_is_listed():
    outcome = framejury.transcribe(in_any_script(*METHOD, "Жираф"), "out", source="screen", language="en-GB")
    assert outcome.ok and outcome.to_dict()["results"][0]["doubtful"] == [0] and "doubtful" in outcome.warnings[0]


def test_a_language_gets_its_own_model_and_only_a_whole_one(monkeypatch):
    """The model in RapidOCR's package stands in for the Russian one."""
    import rapidocr
    from rapidocr.inference_engine.base import InferSession

    stand_in = next(Path(rapidocr.__file__).parent.glob("models/*_rec_*.onnx"))
    listed = InferSession.model_info["onnxruntime"]["PP-OCRv5"]["rec"]["eslav_PP-OCRv5_rec_mobile"]
    monkeypatch.setitem(listed, "SHA256", file_sha256(stand_in))
    model = Path("test-cache/ocr/eslav_PP-OCRv5_rec_mobile.onnx").absolute()
    model.parent.mkdir(parents=True)
    model.write_bytes(stand_in.read_bytes()[:1000])
    video, settings = in_any_script(*INTRO), {"source": "screen", "language": "ru", "offline": True}
    assert str(model) in framejury.transcribe(video, "out", **settings).to_dict()["results"][0]["reason"]
    model.write_bytes(stand_in.read_bytes())
    assert framejury.transcribe(video, "out", **settings).ok
    assert ocr._engine(model).text_rec.cfg.model_path == str(model)
