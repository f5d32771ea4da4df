"""Two passes at once, each on half of the cores. Threads that share one matrix product wait for each other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_SPLITS_EVENLY = 8  # items; with fewer, one lane would idle for longer than two lanes save


class Lanes:
    def __init__(self, wanted: bool) -> None:
        cores = torch.get_num_threads()
        self._lanes = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)] if wanted and cores % 2 == 0 else []
        for lane in self._lanes:
            lane.submit(torch.get_num_threads).result()  # a thread's first call would undo its setting
            lane.submit(torch.set_num_threads, cores // 2).result()
            torch.set_num_threads(cores)  # the lane's call also set it for threads yet to start

    def share(self, work: Callable[[Sequence[T]], R], items: Sequence[T]) -> list[R]:
        """`work` on each lane's share of the items. They are dealt in turn, so give them in order of size."""
        if not self._lanes or len(items) < _SPLITS_EVENLY:
            return [work(items)]
        started = [lane.submit(torch.inference_mode()(work), items[n::2]) for n, lane in enumerate(self._lanes)]
        return [one.result() for one in started]
