"""The package's version, and the labels of the methods that decide a figure.

To correct a method, change its code and raise its number here. A run records these numbers, so that its readers can
tell whether today's code computes the same figures. A change in how verdicts give a row's score raises the protocol's
own version instead.
"""

import time

VERSION = "0.2.0"
IMPORTED = time.time()  # a file that has changed since may not be the code that runs

NEWEST = {
    "sentences": 2,  # the sentence splitter
    "frames": 2,  # the frame sampler
    "intervals": 2,  # the interval method
    "tokenizers": 2,  # which one is the default. From 2, it suits the references' language.
    # From 2, an empty text scores worst, a tie counts by its votes, a repeated claim counts once, and an undecided
    # question lowers the coverage.
    "verdicts": 2,
    # CIDEr's idf, and how dense captions are matched. From 3, a video has up to 1,000 predictions and not 100, and
    # one that matches no segment is scored against a single word.
    "overlap": 3,
    # How rows are read and scored. From 2, a judge run reads `level`, a candidate's <think> block is dropped, a refusal
    # in a written text or list is a failure, and a judge gets no scores of its own for a row that another model wrote.
    "rows": 2,
}
