"""A plan's steps in groups: what each group shares, and a table of all that differs.

A field is shown as shared only if every step of the group has exactly that text. So whatever
`outliers` misses is still in a table, and a cell that is cut says so.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from toolcell.console.plan.fields import Fields, Name, fields_of
from toolcell.console.plan.outliers import as_numbers, outliers, rare
from toolcell.console.plan.wording import wording_of
from toolcell.console.text import Excerpt
from toolcell.gate.views import StepView
from toolcell.provenance.files import FileView

_ROOM: Final = 600_000  # characters for all the values of a plan
_WORTH_SHARING: Final = 24  # characters of wording; a shorter text reads better whole
_FEW: Final = 6  # so short a column needs no summary


class Row(NamedTuple):
    step: StepView
    fields: Fields


@dataclass(slots=True)
class SharedText:
    name: Name
    fixed: list[Excerpt]  # between each two is a blank, which is a column of the table
    first_blank: int = 0


@dataclass(slots=True)
class Column:
    name: Name
    cells: list[Excerpt]
    summary: str
    blank: int = 0  # its number, if it fills one


@dataclass(slots=True)
class StepGroup:
    steps: list[StepView]
    unlike: str = ""  # how these steps differ from most that have their tool or route
    shared: list[SharedText] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    # If targets repeat: by the place of the first step that has them, they and how many steps do.
    sections: dict[int, tuple[dict[str, Excerpt], int]] = field(default_factory=dict)

    @property
    def files(self) -> list[FileView]:
        """Those that every step sends."""
        sent = [{f.digest: f for a in step.arguments or () for f in a.files} for step in self.steps]
        return [file for digest, file in sent[0].items() if all(digest in each for each in sent)]

    @property
    def previews(self) -> int:
        """How many arguments show only the first rows of a dataset."""
        return sum(each.is_preview for step in self.steps for each in step.arguments or ())

    @property
    def width(self) -> int:
        """Of its table, in characters."""
        return sum(max(len(cell.text) for cell in column.cells) for column in self.columns)

    @property
    def excerpts(self) -> Iterator[Excerpt]:
        yield from (each for shared in self.shared for each in shared.fixed)
        yield from (each for column in self.columns for each in column.cells)
        yield from (each for targets, _ in self.sections.values() for each in targets.values())


def effect_of(step: StepView) -> str:
    return step.tool or f"{step.connection} {step.route}"


def groups_of(steps: Sequence[StepView]) -> list[StepGroup]:
    """Those with fluid targets come first, then outliers, destructive ones, and the smallest."""
    file_numbers: dict[str, int] = {}
    rows = [Row(step, fields_of(step, file_numbers)) for step in steps]
    families = _split(rows, lambda row: (effect_of(row.step), row.step.mode))
    groups = [
        _laid_out(each, unlike, _ROOM * len(each) // len(rows))
        for family in families
        for alike, unlike in _sorted_out(family)
        for each in _split(alike, lambda row: bool(row.step.fluid_targets))
    ]
    return sorted(groups, key=_urgency)


def _urgency(group: StepGroup) -> tuple[bool, bool, bool, int]:
    step = group.steps[0]
    return not step.fluid_targets, not group.unlike, step.mode != "destructive", len(group.steps)


def _split(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    parts = defaultdict(list)
    for row in rows:
        parts[key(row)].append(row)
    return list(parts.values())


def _sorted_out(family: list[Row]) -> Iterator[tuple[list[Row], str]]:
    """Rows that have the same fields, with how they are unlike the rest if they are."""
    shapes = [frozenset(row.fields) for row in family]
    odd_shapes, usual = {shapes[place] for place in rare(shapes)}, Counter(shapes).most_common(1)
    for rows in _split(family, lambda row: frozenset(row.fields)):
        if (shape := frozenset(rows[0].fields)) in odd_shapes:
            more, fewer = shape - usual[0][0], usual[0][0] - shape
            names = ", ".join(sorted(f"“{name}”" for name in more or fewer))
            yield rows, f"{'has' if more else 'lacks'} {names}"
            continue
        by_reason, reasons = defaultdict(list), defaultdict(list)
        for name in rows[0].fields:
            for place, how in outliers([row.fields[name] for row in rows]).items():
                reasons[place].append(f"“{name}” {how}")
        for place, row in enumerate(rows):
            by_reason["; ".join(reasons[place])].append(row)
        yield from ((alike, reason) for reason, alike in by_reason.items())


def _laid_out(rows: list[Row], unlike: str, room: int) -> StepGroup:
    names = list(rows[0].fields)
    differing = [name for name in names if len({row.fields[name] for row in rows}) > 1]
    cells = len(names) + len(differing) * len(rows)
    room = min(max(room // max(cells, 1), 240), 6000)
    targets = [name for name in differing if name.part == "target"]
    sections = _split(rows, lambda row: tuple(row.fields[name] for name in targets))
    group = StepGroup([], unlike)
    if targets and 2 * len(sections) <= len(rows):
        rows, names = [], [name for name in names if name not in targets]
        for section in sorted(sections, key=len):
            aimed_at = {name.path: Excerpt.of(section[0].fields[name], room) for name in targets}
            group.sections[len(rows)] = aimed_at, len(section)
            rows += section
    group.steps = [row.step for row in rows]
    for name in names:
        texts = [row.fields[name] for row in rows]
        if name in differing:
            _add_columns(group, name, texts, room)
        else:
            group.shared.append(SharedText(name, [Excerpt.of(texts[0], max(room, 1000))]))
    return group


def _add_columns(group: StepGroup, name: Name, texts: Sequence[str], room: int) -> None:
    def column(texts: Sequence[str], blank: int = 0) -> Column:
        return Column(name, [Excerpt.of(text, room) for text in texts], _summary(texts), blank)

    wording = wording_of(texts)
    if name.part == "target" or sum(map(len, wording.fixed)) < _WORTH_SHARING:
        group.columns.append(column(texts))
        return
    first = 1 + sum(bool(each.blank) for each in group.columns)
    group.shared.append(SharedText(name, [Excerpt.of(each) for each in wording.fixed], first))
    group.columns += [column(blank, number) for number, blank in enumerate(wording.blanks, first)]


def _summary(texts: Sequence[str]) -> str:
    counts = Counter(texts)
    if len(texts) <= _FEW:
        return ""
    if numbers := as_numbers(texts):
        return f"{texts[numbers.index(min(numbers))]} to {texts[numbers.index(max(numbers))]}"
    if len(counts) <= 3 and max(map(len, counts)) <= 16:
        return ", ".join(f"{text} ({count:,})" for text, count in counts.most_common())
    return "all different" if len(counts) == len(texts) else f"{len(counts):,} different"
