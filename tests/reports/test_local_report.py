"""A classifier's votes in the HTML report, in real Chromium."""

from support.browser import browser, server  # noqa: F401
from support.classifiers import DOG, ROW, T5, tiny  # noqa: F401
from support.pages import show  # noqa: F401


def test_the_report_shows_what_each_judge_read(tiny, judge, show):
    row = ROW | {"claims": ROW["claims"][:1]}
    run = judge("support", [row], models=["hosted_vllm/a", f"local/{tiny}", f"local/{tiny}+{T5}"], out="run")
    page = show(run, "rows")
    page.locator("button.votes").click()
    hosted, classifier, joined = page.locator("pre.prompt").all_text_contents()
    assert hosted.startswith("Check a claim")
    assert classifier.endswith(f"]\n\nPremise:\n{DOG}\n\nHypothesis:\nAn animal runs.")
    assert "Check a claim" not in classifier
    assert joined == f"{hosted}\n\n{classifier}"
