"""What a table says, whatever its markup: the user's choice of columns and rows, the figures, and the best ones."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, groupby
from typing import NamedTuple

from framejury.analysis.differences import SIGNIFICANT, check_baseline, with_holm
from framejury.metrics.catalog import ALIASES
from framejury.reports.paper.columns import Alike, Column, Dataset, check_range, overall, systems
from framejury.reports.paper.means import Mean, mean_column, with_quoted_means
from framejury.reports.paper.methods import listed
from framejury.runs.summary import LOW_COVERAGE
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.score import undeclared
from framejury.schemas.settings import Quoted, TableSettings

MARK, FAILED, UNLIKE, CHECK = "†", "×", "‡", "✓"
INTERVALS = ", with 95% intervals in brackets"
BOTH_MARKED = "The best in each column is in bold, and the second best is underlined."
_ARROWS = {"higher": " ↑", "lower": " ↓", "neither": ""}
_COLUMNS, _ROWS = 6, 14  # more would not fit a page
_SEED = 0  # that of `compare`, so that the marks are its findings


def check_column(place: str, column: tuple[str, str, str], known: Collection[tuple[str, str, str]]) -> None:
    """Name the first of a column's data set, metric and category that no `known` column has."""
    for depth, what in enumerate(("data set", "metric", "category")):
        names = dict.fromkeys(one[depth] for one in known if one[:depth] == column[:depth])
        if column[depth] not in names:
            within = f" in '{column[0]}'" if depth and column[0] else ""
            offered = list(filter(None, names))
            breakdown = 'Give the data set a line breakdown = "COLUMN", or make the run with --breakdown COLUMN.'
            fix = suggest(column[depth], offered) if offered or depth < 2 else breakdown
            form = "" if depth else " A column is DATASET/METRIC."
            raise InputError(f"{place}: there is no {what} '{column[depth]}'{within}. {fix}{form}")


def check_rows(table: TableSettings, computed: Collection[str]) -> None:
    """Every system that the settings name must exist, and have one place."""
    known = [*computed, *(row.system for row in table.quoted)]
    grouped = [name for own in table.groups.values() for name in own]
    noted = [name for own in table.notes.values() for name in own]
    for key, names in {"systems": table.systems, "cite": table.cite, "groups": grouped, "notes": noted}.items():
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"The table's {key}: there is no system '{unknown[0]}'. {suggest(unknown[0], known)}")
    if twice := [name for name in grouped if grouped.count(name) > 1]:
        raise InputError(f"The table's groups: '{twice[0]}' is listed twice. Put it in one group.")
    if table.systems and table.baseline not in (None, *table.systems):
        raise InputError(f"The table's systems leave out its baseline, '{table.baseline}'. Add it to them.")
    if table.systems and not set(table.systems) & set(computed):
        raise InputError("The table's systems are all quoted. Add one that was scored.")


def whole_metric(metric: str) -> str:
    """A family of metrics may add NAME-precision and NAME-recall to the NAME that was asked for."""
    name, at, level = metric.partition("@")
    whole = name.removesuffix("-precision").removesuffix("-recall")
    return (name if whole == name else ALIASES.get(name, whole)) + at + level


class Choices:
    """Every column that could be shown, with its display name. `gaps` are the DATASET/METRIC of runs that failed."""

    def __init__(self, datasets: Sequence[Dataset], table: TableSettings, gaps: Sequence[str]) -> None:
        self._datasets, self._gaps = [dataset.name for dataset in datasets], gaps
        self.columns = [column for dataset in datasets for column in dataset.columns]
        self.columns += [self._gap(*self._split(key)) for key in dict.fromkeys(gaps)]
        self.columns.sort(key=lambda column: self._datasets.index(column.dataset))
        means = {name: [part for key in keys for part in self._find(key)] for name, keys in table.means.items()}
        if taken := [column.key for column in self.columns if column.key in means]:
            raise InputError(f"The mean '{taken[0]}' has the name of another column. Rename it.")
        self.columns += [mean_column(name, own) for name, own in means.items()]
        self.chosen = [column for key in dict.fromkeys(table.columns) for column in self._find(key)]
        for row in table.quoted:
            for key, value in row.values.items():
                for column in self._find(key):
                    check_range(row.system, key, column.metric, value)
        if not gaps:  # or else a system may be only in a run that failed
            check_baseline(table.baseline, systems(self.columns))
            check_rows(table, systems(self.columns))
        self._check_names(table)
        for column in [*self.columns, *self.chosen]:
            whole = "/".join(filter(None, [column.dataset, column.metric.name]))
            column.name = table.names.get(whole) or table.names.get(column.metric.name) or column.name
            column.renamed = table.names.get(column.key, "")
            column.group = column.dataset and (table.names.get(column.dataset) or column.dataset)

    def _check_names(self, table: TableSettings) -> None:
        known = [*systems(self.columns), *(row.system for row in table.quoted)]
        table.check_names(known, self._datasets)
        known += filter(None, self._datasets)
        known += [name for column in self.columns for name in (column.key, column.metric.name)]
        for name in table.names:
            if name in known:
                continue
            if "/" in name and name.partition("/")[0] in known:
                self._find(name)
            elif not self._gaps:
                fix = suggest(name, dict.fromkeys(known))
                raise InputError(f"The table's names: there is no system, data set or column '{name}'. {fix}")

    def _split(self, key: str) -> tuple[str, str, str]:
        dataset, _, rest = ("", "", key) if self._datasets == [""] else key.partition("/")
        metric, _, category = rest.partition("/")
        return dataset, metric, category

    def _find(self, key: str) -> list[Column]:
        """More than one, if runs with different settings have this metric."""
        if found := [column for column in self.columns if column.key == key]:
            return found
        dataset, metric, category = self._split(key)
        if not any(f"{dataset}/{name}" in self._gaps for name in (metric, whole_metric(metric))):
            known = [(column.dataset, column.metric.name, column.category) for column in self.columns]
            check_column(f"The table's column '{key}'", (dataset, metric, category), known)
            raise InputError(f"The table's column '{key}' must not end in '/'.")
        return [self._gap(dataset, metric, category)]

    def _gap(self, dataset: str, metric: str, category: str) -> Column:
        none = Alike({}, {})
        name = next((column.name for column in self.columns if column.metric.name == metric), none.title(metric))
        return Column(name, undeclared(metric), none, dataset, category)


class Origin(NamedTuple):
    """A figure of one run."""

    column: Column
    system: str
    value: str  # as printed


class Cell(NamedTuple):
    """One system's figure on one metric."""

    value: str = ""  # empty where there is no figure
    interval: str = ""
    coverage: str = ""
    best: bool = False
    marked: bool = False
    outdone: bool = False  # the top figure as printed, but significantly worse than another system
    second: bool = False
    sd: str = ""  # between seeds
    unlike: str = ""  # why a quoted figure is not comparable
    is_text: bool = False
    origins: Sequence[Origin] = ()  # its own, or those of a mean's parts
    against: str = ""  # the system that it was tested against

    @property
    def below(self) -> tuple[str, str, str]:
        """The small print after the value. Counts go in a note, unless they are too low to trust the figure."""
        return self.sd and f"±{self.sd}", self.interval, self.coverage if LOW_COVERAGE in self.coverage else ""


class Row(NamedTuple):
    """One system, under its display name."""

    system: str
    cells: list[Cell]
    source: str = ""  # of a quoted row
    section: str = ""  # a rule is drawn where it changes
    group: str = ""  # a heading above its rows
    cite: str = ""


class Table(NamedTuple):
    """The columns that the user chose, or else as many as fit a page."""

    corner: str  # the heading of the rows' names
    heads: list[tuple[str, str]]  # each column's data set, if they are named, and its heading
    stacked: list[tuple[str, str]]  # the same for print, where the first of the two lines can span columns
    rows: list[Row]
    quoted: list[Row]
    caption: str
    note: str = ""  # small print, under the table
    counts: str = ""  # the part of the note that gives the rows scored
    former: Sequence[tuple[str, ...]] = ()  # each column's headings in tables that earlier releases printed


def tables(choices: Choices, settings: TableSettings) -> list[Table]:
    """One table of the chosen columns; or all overall figures, then those by category."""
    settings = with_quoted_means(settings)
    every = sorted(systems(choices.columns), key=lambda name: name != settings.baseline)
    names = [name for name in dict.fromkeys(settings.systems or every) if name in every]
    usual = [] if choices.chosen else overall(choices.columns)
    by_category = [column for column in choices.columns if column.category and column.usual]
    sets = (
        [choices.chosen]
        if choices.chosen
        else [own[part] for own in (usual, by_category) if own for part in _packed(own)]
    )
    found = []
    for columns in sets:
        cells = [_cells(column, names, settings) for column in columns]
        present = [name for name in names if choices.chosen or any(name in own for own in cells)]
        quoted = [
            _row(row.system, [_quoted(row, column, settings) for column in columns], settings, row)
            for row in settings.quoted
            if row.system in (settings.systems or [row.system])
            and (choices.chosen or any(column.key in row.values for column in columns))
        ]
        for down in [slice(None)] if choices.chosen else parts(len(present), _ROWS):
            rows = [_row(name, [own.get(name, Cell()) for own in cells], settings) for name in present[down]]
            found.append(_table(columns, rows, quoted, settings, present[down]))
    return found


def _table(
    columns: list[Column], rows: list[Row], quoted: list[Row], settings: TableSettings, names: list[str]
) -> Table:
    caption = " ".join(_caption(columns, [*rows, *quoted], settings))
    counts = _counts(columns, rows)
    note = " ".join(
        filter(None, [*_seeds(columns, names, settings), counts, *_notes(columns, [*rows, *quoted], settings)])
    )
    order = [(group, _shown(name, settings)) for group, own in settings.groups.items() for name in own]
    grouped = [row for place in order for row in [*rows, *quoted] if (row.group, row.system) == place]
    rows, quoted = [row for row in rows if not row.group] + grouped, [row for row in quoted if not row.group]
    texts = [("", heading) for heading in settings.notes]
    heads = [(column.group, _title(column) + _ARROWS[column.metric.better]) for column in columns]
    stacked = [_stacked(column, columns) for column in columns]
    former = [()] * len(texts) + [
        (one.group + one.title, one.group + one.name + one.note + (one.renamed or one.category)) for one in columns
    ]
    return Table("System", texts + heads, texts + stacked, rows, quoted, caption, note, counts, former)


def _short(column: Column) -> str:
    """Its category, without a beginning that all the categories share: DREAM/youtube is YouTube."""
    every = {category for _, category in column.runs.results if category}
    short = {name: name.partition("/")[2].replace("_", " ").replace("youtube", "YouTube") for name in every}
    short = {name: own[:1].upper() + own[1:] for name, own in short.items()}
    shared = len({name.partition("/")[0] for name in every}) == 1 and len(set(short.values()) - {""}) == len(every) > 1
    return short.get(column.category, column.category) if shared else column.category


def _title(column: Column) -> str:
    return replace(column, category=_short(column)).title if column.category else column.title


def _stacked(column: Column, columns: list[Column]) -> tuple[str, str]:
    """A metric's name stands once above its categories, or the table would be too wide to read."""
    arrow = _ARROWS[column.metric.better]
    own = [one for one in columns if (one.dataset, one.name, one.note) == (column.dataset, column.name, column.note)]
    if not any(one.category for one in own) or (column.renamed and not column.category):
        return column.group, _under_dataset(column, columns) + arrow
    metric = column.name + column.note + arrow
    return f"{column.group}: {metric}" if column.group else metric, column.renamed or _short(column) or "Overall"


def _under_dataset(column: Column, columns: list[Column]) -> str:
    """Our own names are set as words, and do not repeat the heading above: vdc-accuracy under VDC is Accuracy."""
    if not column.group or column.renamed or column.note or column.name != column.runs.title(column.metric.name):
        return column.title
    first, *rest = words = re.split(r"[- ]", column.name)
    if not all(word.isalpha() and word.islower() for word in rest):
        return column.title
    if first.lower() == re.split(r"[- ]", column.group)[0].lower():
        has_parts = any(one.dataset == column.dataset and one.name.startswith(f"{first} ") for one in columns)
        words = rest or ["overall" if has_parts else first]
    said = " ".join(words)
    return said if said == column.name else said[:1].upper() + said[1:]


def _shown(system: str, settings: TableSettings) -> str:
    return settings.names.get(system) or system


def _row(system: str, cells: list[Cell], settings: TableSettings, quoted: Quoted | None = None) -> Row:
    notes = [own.get(system, "") for own in settings.notes.values()]
    texts = [Cell(note if isinstance(note, str) else CHECK if note else "–", is_text=True) for note in notes]
    group = next((name for name, own in settings.groups.items() if system in own), "")
    source = (quoted.source or "the cited paper") if quoted else ""
    cite = (quoted and quoted.cite) or settings.cite.get(system, "")
    return Row(_shown(system, settings), texts + cells, source, group, group, cite)


def _printed(column: Column, value: float, settings: TableSettings) -> str:
    if settings.decimals is None or column.failed:
        return column.printed(value)
    return f"{value * column.factor:z.{settings.decimals}f}"


def _quoted(row: Quoted, column: Column, settings: TableSettings) -> Cell:
    if column.key not in row.values:
        return Cell()
    return Cell(_printed(column, row.values[column.key], settings), unlike=_unlike(row, column))


def _unlike(row: Quoted, column: Column) -> str:
    """Why a quoted figure cannot be compared with ours. A judge that is not named cannot be taken to be ours."""
    for manifest in (run.manifest for run in column.runs.runs.values()):
        limit = manifest.settings.get("limit")
        if column.runs.parts or (limit and limit <= len(set().union(*column.runs.ids.values()))):
            return "ours are on a subset of the test set"
        if judging := manifest.facts.judging:
            if not row.judge:
                return "its judge is not known"
            ours = [judge.model.rpartition("/")[2].lower() for judge in judging.panel]
            if ours != [row.judge.rpartition("/")[2].lower()]:
                return f"it was judged by {row.judge}"
    return ""


def _packed(columns: list[Column]) -> list[slice]:
    """Each table's columns. A run's metrics stay together if they fit, as do a metric's categories."""
    packed, start = [slice(0, 0)], 0
    for _, own in groupby(
        columns, lambda column: (column.failed or id(column.runs), column.category and column.metric.name)
    ):
        for part in parts(len(list(own)), _COLUMNS):
            end = start + part.stop - part.start
            packed.append(slice(packed.pop().start if end - packed[-1].start <= _COLUMNS else start, end))
            start = end
    return packed


def parts(count: int, most: int) -> list[slice]:
    """The fewest slices of about equal length."""
    number = -(-count // most)
    return [slice(count * n // number, count * (n + 1) // number) for n in range(number)]


def _cells(column: Column, names: list[str], settings: TableSettings) -> dict[str, Cell]:
    if column.failed:
        return dict.fromkeys(names, Cell(FAILED))
    baseline, printed = settings.baseline, partial(_printed, column, settings=settings)
    results = {name: result for name, result in column.results.items() if name in names}
    values = {name: printed(r["value"]) for name, r in results.items() if r["value"] is not None}
    sound = [name for name in values if not column.results[name].get("under_floor")]
    shared = {name: printed(value) for name, value in column.on_shared_ids(sound).items()}
    ranked = column.metric.better != "neither" and len(shared) > 1
    order = sorted(set(shared.values()), key=float, reverse=column.metric.better == "higher") if ranked else []
    top, runners_up = ([name for name, value in shared.items() if value in order[n : n + 1]] for n in (0, 1))
    wins = _wins(column, names, baseline) if top or baseline in values else set()
    # Rounding can hide a loss, and so can scoring other rows. Bold must not contradict the tests.
    losers = {loser for _, loser in wins}
    best = [name for name in top if name not in losers]
    behind = {loser for winner, loser in wins if winner not in top}
    against = best if baseline is None else [name for name in values if name == baseline]
    return {
        name: Cell(
            values.get(name, ""),
            f"[{printed(r['ci_low'])}, {printed(r['ci_high'])}]"
            if settings.intervals and r["ci_low"] is not None
            else "",
            column.coverage(name),
            name in best,
            bool(against) and all((name, other) in wins or (other, name) in wins for other in against),
            name in top and name in losers,
            bool(best) and name in runners_up and name not in behind,
            "" if r.get("sd") is None else printed(r["sd"]),
            origins=_origins(column, name, settings),
            against=against[0] if against else "",
        )
        for name, r in results.items()
    }


def _origins(column: Column, system: str, settings: TableSettings) -> list[Origin]:
    values = [(one, one.results[system]["value"]) for one in (column.parts if isinstance(column, Mean) else [column])]
    return [Origin(one, system, "" if value is None else _printed(one, value, settings)) for one, value in values]


def _wins(column: Column, names: list[str], baseline: str | None) -> set[tuple[str, str]]:
    """The pairs that differ significantly, with the better system first.

    The best was chosen by looking, so with no baseline the correction is over every pair.
    """
    sound = [name for name, result in column.results.items() if name in names and not result.get("under_floor")]
    pairs = [pair for pair in combinations(sound, 2) if baseline is None or baseline in pair]
    tests = with_holm([column.difference(a, b, _SEED, len(pairs)) for a, b in pairs])
    return {
        (b, a) if (test["value"] > 0) == (column.metric.better != "lower") else (a, b)
        for (a, b), test in zip(pairs, tests, strict=True)
        if test["p_holm"] is not None and test["p_holm"] < SIGNIFICANT
    }


def _skipped(columns: list[Column], settings: TableSettings) -> Iterator[str]:
    short = dict.fromkeys((one.group, listed(own)) for one in columns if (own := one.runs.skipped(settings.names)))
    for dataset, words in short:
        yield f"Missing items were left out{f' on {dataset}' if dataset else ''}: {words}."
    if any(len(set(map(frozenset, column.runs.ids.values()))) > 1 for column in columns):
        yield "Each figure is over its system's own items, but systems are ranked and tested on those that they share."


def _seeds(columns: list[Column], names: list[str], settings: TableSettings) -> Iterator[str]:
    counts: dict[int, dict[str, None]] = {}
    for column in columns:
        for name, result in column.results.items():
            if name in names and result.get("sd") is not None:
                seeds = result["seeds"]
                counts.setdefault(seeds if isinstance(seeds, int) else len(seeds), {})[_shown(name, settings)] = None
    if counts:
        each = "; ".join(f"{count} for {listed(list(own))}" for count, own in counts.items())
        yield f"A figure with ± is the mean and standard deviation over seeds ({each})."
        yield "Its interval and its tests also count the variation between seeds."


def _counts(columns: list[Column], rows: list[Row]) -> str:
    """The rows scored, said once for all the systems and columns that share a count."""
    found: dict[str, dict[str, list[str]]] = {}  # systems, by columns and count
    for row in rows:
        cells = [cell for cell in row.cells if not cell.is_text]
        for count in dict.fromkeys(c.coverage for c in cells if c.coverage and LOW_COVERAGE not in c.coverage):
            own = [column for column, cell in zip(columns, cells, strict=True) if cell.coverage == count]
            whole = {
                name
                for name, n in Counter(one.group for one in own).items()
                if n == sum(one.group == name for one in columns)
            }
            places = dict.fromkeys(
                (one.group or "every column") if one.group in whole else one.full_title for one in own
            )
            found.setdefault(listed(list(places)), {}).setdefault(count, []).append(row.system)
    said = [f"{count} for {listed(own)} on {where}" for where, counts in found.items() for count, own in counts.items()]
    return f"Rows scored: {'; '.join(said)}." if said else ""


def _caption(every: list[Column], rows: list[Row], settings: TableSettings) -> Iterator[str]:
    columns, cells = [column for column in every if not column.failed], [cell for row in rows for cell in row.cells]
    what = "Results by category" if all(column.category for column in every) else "Results"
    yield f"{what}{INTERVALS if any(cell.interval for cell in cells) else ''}."
    scaled = [column.full_title for column in columns if column.factor > 1]
    plain = [column.full_title for column in columns if column.factor == 1]
    if scaled and plain and len(scaled) <= len(plain):
        yield f"Values of {listed(scaled)} are multiplied by 100."
    elif scaled:
        yield f"Values are multiplied by 100{f', except for {listed(plain)}' if plain else ''}."
    ways = [way for way in ("higher", "lower") if any(column.metric.better == way for column in columns)]
    if ways:
        yield "; ".join(f"{_ARROWS[way].strip()} means {way} is better" for way in ways) + "."
    if any(cell.best for cell in cells):
        yield BOTH_MARKED if any(cell.second for cell in cells) else "The best in each column is in bold."


def _notes(every: list[Column], rows: list[Row], settings: TableSettings) -> Iterator[str]:
    columns, cells = [column for column in every if not column.failed], [cell for row in rows for cell in row.cells]
    baseline, quoted = settings.baseline, [row for row in rows if row.source]
    shown, bold = baseline and _shown(baseline, settings), any(cell.best for cell in cells)
    if any(cell.outdone for cell in cells):
        yield "A top figure is not bold if its system is significantly worse than another on the rows scored for both."
    untested = [column.full_title for column in columns if baseline not in column.results]
    if (baseline is None and bold) or (baseline is not None and len(untested) < len(columns)):
        unit = "column" if any(column.category or column.dataset for column in columns) else "metric"
        other, family = ("the best", "all pairs of systems") if baseline is None else (shown, "the other systems")
        yield (
            f"{MARK} marks a significant difference from {other} (p < {SIGNIFICANT}; paired permutation test on the "
            f"rows scored for both, Holm-corrected over {family} for each {unit})."
        )
        if not any(cell.marked for cell in cells):
            yield "No figure here has that mark."
    if rated := [column.full_title for column in columns if column.metric.is_rating]:
        yield f"Ratings ({listed(rated)}) are on the Elo scale, and are not tested."
    for met in dict.fromkeys(
        r.manifest.rules.baseline for c in columns for r in c.runs.runs.values() if r.manifest.rules
    ):
        if met is not None:
            yield f"Each system met only {_shown(met, settings)}, whose own figures are against all the others."
    if baseline is not None and untested:
        yield f"Not tested, as {shown} has no score under the same settings: {listed(untested)}."
    yield from _skipped(columns, settings)
    if any(cell.coverage for cell in cells):
        yield "A fraction gives the rows scored out of the system's rows; the rest failed or have no defined score."
    if any(LOW_COVERAGE in cell.coverage for cell in cells):
        yield f'A figure with "{LOW_COVERAGE}" has too many failed rows or undecided questions to be ranked or tested.'
    if not all(cell.value or cell.is_text for cell in cells):
        yield "A dash means that there is no figure."
    if failed := [column.full_title for column in every if column.failed]:
        yield f"{FAILED} means that the run failed: {listed(failed)}."
        if any(column.failed and column.key in row.values for row in settings.quoted for column in every):
            yield "A quoted figure there is not multiplied."
    if reasons := dict.fromkeys(cell.unlike for cell in cells if cell.unlike):
        yield f"{UNLIKE} marks a quoted figure that is not comparable with ours: {', or '.join(reasons)}."
    if quoted:
        yield "Rows with a source are quoted from other work. We neither computed, ranked nor tested them."
