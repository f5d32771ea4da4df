"""METEOR's alignment of two texts, compiled by Numba."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from framejury.metrics.overlap.corpus import Ints

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use. Numba renews its copy only when the function's own file changes: call no other's."""
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # neither the install nor the user's home can be written to
        return cast(Function, numba.njit(function))


# METEOR's search for the best one-to-one alignment, as a beam that moves along the reference.
# A match is one integer: from the top, its stage, its turn among the stage's matches at that word of the
# reference, where it starts in the candidate, and its lengths in the candidate and the reference. 0 is no match.
# Matches are listed one word at a time, so memory stays linear when every word matches every other.

BEAM = 40
# A paraphrase is FORWARD if the table leads from the reference's phrase to the candidate's.
EXACT, STEM, SYNONYM, FORWARD, BACKWARD = range(5)
_WEIGHTS = (1.0, 0.6, 0.8, 0.6, 0.6)
_WORD = 1 << 32  # in a path's cost, a matched word outweighs any number of chunks or crossings
# A path's columns. After them come the candidate's words in use, a bit each.
_COST, _TIE, _PARENT, _MATCH, _END, _NEXT, _USED = range(7)


class Graph(NamedTuple):
    """The texts as units (words and phrases), and the links from a reference's unit to a candidate's."""

    starts: Ints  # by text, its first row in `units`
    units: NDArray[np.int32]  # by word: itself, then the phrases of 1, 2, ... words that start there, or -1
    link_starts: Ints  # by unit, its first row in `links`
    links: NDArray[np.int32]  # the candidate's unit, the stage, and the place in the paraphrase table


@compiled
def _unpack(match: int) -> tuple[int, int, int, int]:
    """The stage, the start in the candidate, and the lengths in candidate and reference."""
    return match >> 57, (match >> 6) & 0x3FFF, (match >> 3) & 7, match & 7


@compiled
def _list_matches(graph: Graph, word: int, first: Ints, following: Ints, found: Ints) -> int:
    """Count the matches that start at a word of the reference, and write as many as fit into `found`."""
    _, units, link_starts, links = graph
    count = 0
    for column in range(units.shape[1]):
        unit = units[word, column]
        if unit < 0:
            continue
        for link in range(link_starts[unit], link_starts[unit + 1]):
            cell = first[links[link, 0]]
            while cell >= 0:
                start, stage, place = cell >> 3, links[link, 1], links[link, 2]
                turn = start << 23 | place if stage == BACKWARD else place << 14 | start
                if count < len(found):
                    found[count] = stage << 57 | turn << 20 | start << 6 | max(cell & 7, 1) << 3 | max(column, 1)
                count += 1
                cell = following[cell]
    return count


@compiled
def _sort(values: Ints, count: int) -> None:
    """Shell's sort: it is quick on a few values, and compiles in a fraction of the time of Numba's own."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for index in range(gap, count):
            value, at = values[index], index
            while at >= gap and values[at - gap] > value:
                values[at] = values[at - gap]
                at -= gap
            values[at] = value


@compiled
def _search(
    graph: Graph, reference: int, size: int, first: Ints, following: Ints, stages: int, by_crossings: bool, chosen: Ints
) -> None:
    """Add matches of the `stages` (a bit each) to those `chosen`, which are by their start in the reference.

    `reference` is its first word and `size` the candidate's length. The best path covers the most words; then it
    has the fewest chunks and the least distance, or, `by_crossings`, the fewest crossings and the fewest chunks.
    """
    length, width = len(chosen), _USED + size // 64 + 1
    found = np.empty(64, np.int64)
    taken = np.zeros(size, np.int64)
    for word in range(length):
        if chosen[word]:
            taken[_unpack(chosen[word])[1]] = 1

    # A match that has no rival for any of its words is settled before the search.
    rivals, reference_rivals, only = np.zeros(size, np.int64), np.zeros(length, np.int64), np.zeros(length, np.int64)
    for word in range(length):
        if chosen[word]:
            continue
        count = _list_matches(graph, reference + word, first, following, found)
        if count > len(found):
            found = np.empty(2 * count, np.int64)
            _list_matches(graph, reference + word, first, following, found)
        for option in range(count):
            stage, start, span, reference_span = _unpack(found[option])
            if stages >> stage & 1 and not taken[start]:
                only[word] = found[option]
                for at in range(start, start + span):
                    rivals[at] += 1
                for at in range(word, word + reference_span):
                    reference_rivals[at] += 1
    for word in range(length):
        _, start, span, reference_span = _unpack(only[word])
        claims = 0
        for at in range(start, start + span):
            claims += rivals[at]
        for at in range(word, word + reference_span):
            claims += reference_rivals[at]
        if only[word] and claims == span + reference_span:
            chosen[word], taken[start] = only[word], 1

    paths = np.zeros((2, BEAM, width), np.int64)
    paths[0, 0, _END] = -1
    for at in range(size):
        paths[0, 0, _USED + (at >> 6)] |= taken[at] << (at & 63)
    ranked = np.empty((BEAM + 1, _END), np.int64)
    history = np.empty((length + 1, BEAM, 2), np.int64)
    crossings = np.zeros(size, np.int64)
    chunk_cost, chunk_tie = (0, 1) if by_crossings else (1, 0)
    alive = 1
    for word in range(length + 1):  # the last round closes the open chunks
        now, count, settled = word & 1, 0, word < length and chosen[word] != 0
        if settled:
            found[0], count = chosen[word], 1
            taken[_unpack(chosen[word])[1]] = 0  # from here on `taken` holds the settled matches ahead
        elif word < length and only[word]:
            count = _list_matches(graph, reference + word, first, following, found)
            _sort(found, count)

        kept = 0
        for parent in range(alive):
            end, drift = paths[now, parent, _END], paths[now, parent, _TIE]
            inside = word < paths[now, parent, _NEXT]  # of a phrase that this path has matched
            if by_crossings and count and not settled:
                # Up to a constant, the crossings of a match to each word of the candidate; then the constant.
                total = behind = 0
                for at in range(size):
                    crossings[at] = total
                    passed = (paths[now, parent, _USED + (at >> 6)] >> (at & 63) & 1) - taken[at]
                    total += taken[at] - passed
                    behind += passed
                for at in range(size):
                    crossings[at] += behind
            # The option after the last match is to leave the word unmatched.
            for option in range(count if inside else 0, count + (not settled)):
                cost, tie = paths[now, parent, _COST], drift
                match = found[option] if option < count else 0
                breaks = end >= 0 and not inside
                if match:
                    stage, start, span, reference_span = _unpack(match)
                    if not settled:
                        clash = 1 - (stages >> stage & 1)
                        for at in range(start, start + span):
                            clash |= paths[now, parent, _USED + (at >> 6)] >> (at & 63) & 1
                        if clash:
                            continue
                    breaks = breaks and start != end
                    if by_crossings:
                        cost += 0 if settled else crossings[start] - _WORD
                    else:
                        # Version 1.5 halves each side of an inexact match, rounding down. And it charges a match's
                        # distance to the options tried after it, not to the match itself.
                        cost -= _WORD * (2 if stage == EXACT else span // 2 + reference_span // 2)
                        drift += abs(word - start)
                        if settled:
                            tie = drift
                if breaks:
                    cost, tie = cost + chunk_cost, tie + chunk_tie
                at = kept  # of equal paths, the earlier stays ahead
                while at and (
                    cost < ranked[at - 1, _COST] or (cost == ranked[at - 1, _COST] and tie < ranked[at - 1, _TIE])
                ):
                    for column in range(_END):
                        ranked[at, column] = ranked[at - 1, column]
                    at -= 1
                ranked[at, _COST], ranked[at, _TIE], ranked[at, _PARENT], ranked[at, _MATCH] = cost, tie, parent, match
                kept = min(kept + 1, BEAM)

        alive = kept
        for path in range(alive):
            parent, match = ranked[path, _PARENT], ranked[path, _MATCH]
            history[word, path, 0], history[word, path, 1] = parent, match
            paths[1 - now, path, _COST], paths[1 - now, path, _TIE] = ranked[path, _COST], ranked[path, _TIE]
            for column in range(_END, width):
                paths[1 - now, path, column] = paths[now, parent, column]
            if match:
                _, start, span, reference_span = _unpack(match)
                paths[1 - now, path, _END], paths[1 - now, path, _NEXT] = start + span, word + reference_span
                for at in range(start, start + span):
                    paths[1 - now, path, _USED + (at >> 6)] |= 1 << (at & 63)
            elif word >= paths[now, parent, _NEXT]:
                paths[1 - now, path, _END] = -1

    path = history[length, 0, 0]
    for word in range(length - 1, -1, -1):
        path, chosen[word] = history[word, path, 0], history[word, path, 1]


@compiled
def align(graph: Graph, pairs: Ints, weights: NDArray[np.float64], staged: bool) -> NDArray[np.float64]:
    """For each pair of texts: the weighted matches in candidate and reference, the chunks, and both sides' matches.

    `weights` are by row of `graph.units`. All stages compete in one search, as in version 1.5; or they are
    `staged`, as in 2005, and each adds to the one before.
    """
    starts, units, link_starts, _ = graph
    totals = np.zeros((len(pairs), 4))
    # Where each unit is in the candidate, as a linked list of cells: 8 times the position, plus the column.
    # A position has 14 bits.
    first, following = np.empty(len(link_starts), np.int64), np.empty(8 << 14, np.int64)
    first[:] = -1
    for pair in range(len(pairs)):
        candidate, reference = starts[pairs[pair, 0]], starts[pairs[pair, 1]]
        size, length = starts[pairs[pair, 0] + 1] - candidate, starts[pairs[pair, 1] + 1] - reference
        same = size == length
        for word in range(size - 1, -1, -1):
            same = same and units[candidate + word, 0] == units[reference + word, 0]
            for column in range(units.shape[1]):
                unit = units[candidate + word, column]
                if unit >= 0:
                    following[8 * word + column], first[unit] = first[unit], 8 * word + column

        chosen = np.zeros(length, np.int64)
        for turn in range(SYNONYM + 1 if staged else 1):
            stages = 1 << turn if staged or same else -1
            _search(graph, reference, size, first, following, stages, staged, chosen)

        end = reference_end = -1
        for word in range(length):
            if chosen[word]:
                stage, start, span, reference_span = _unpack(chosen[word])
                for at in range(candidate + start, candidate + start + span):
                    totals[pair, 0] += _WEIGHTS[stage] * weights[at]
                for at in range(reference + word, reference + word + reference_span):
                    totals[pair, 1] += _WEIGHTS[stage] * weights[at]
                totals[pair, 2] += start != end or word != reference_end
                totals[pair, 3] += span + reference_span
                end, reference_end = start + span, word + reference_span

        for word in range(candidate, candidate + size):
            for column in range(units.shape[1]):
                first[units[word, column]] = -1
    return totals
