"""The datasets in a value that this guest was given. Whoever made them may have forged them.

So each must agree with what the service has checked and an approver has seen: a small one with its
JSON, and a large one with its preview.
"""

from binascii import a2b_base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from toolcell_jail import protocol
from toolcell_jail.guest.arguments.convert import format_path
from toolcell_jail.guest.datasets import formats, kinds
from toolcell_jail.guest.datasets.sending import least_json_values, place_of
from toolcell_jail.guest.failures import Refusal
from toolcell_jail.guest.results.encoding import plain_form

Fetch = Callable[[dict[str, Any]], bytes]  # the contents of a dataset that is in a file

# By the id of the JSON that stands for each, while the arguments are converted.
_offered: ContextVar[dict[int, "Dataset"]] = ContextVar("offered")


class NotImported:
    """In place of a dataset whose library the cell lacks. A list would give wrong answers."""

    def __init__(self, where: str, kind: str) -> None:
        library = protocol.DATASET_CLASSES[kind][0]
        self._message = f"{where}: the code must import {library}, to be given this {kind}."

    def _refuse(self, *_: object) -> NoReturn:
        raise ImportError(self._message)

    __getattr__ = __getitem__ = __iter__ = __len__ = __eq__ = __lt__ = __gt__ = _refuse
    __repr__ = __str__ = __format__ = _refuse
    __add__ = __radd__ = __sub__ = __mul__ = __rmul__ = __truediv__ = _refuse


class Dataset:
    """A large one takes the place of its preview, where only a dataset's annotation accepts it."""

    def __init__(
        self, described: dict[str, Any], shown: Any, budget: kinds.Budget, fetch: Fetch
    ) -> None:
        self._described, self._budget, self._fetch = described, budget, fetch
        self.path, self.kind = described["path"], described["kind"]
        self.large = described["preview"] is not None
        self.shown = described["preview"] if self.large else shown
        self.taken = False

    def load(self, wanted: str, *, json_will_do: bool = True) -> Any:
        """None if only its JSON is of use."""
        if wanted != self.kind and not (wanted in kinds.TABLES and self.kind in kinds.TABLES):
            return None
        try:
            self._budget.as_objects = not self.large  # to compare it with its JSON
            value = formats.read(self.kind, self._content(), self._budget)
            if not self._agrees(value):
                raise kinds.BadFile("it differs from its preview")
            self.taken = True
            if kinds.kind_of(type(value)) == wanted:
                return value
            from toolcell_jail.guest.datasets import conversions

            return conversions.as_kind(value, wanted, self._budget)
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and not json_will_do:
                return NotImported(format_path(self.path), self.kind)
            if not self.large:
                return None
            if isinstance(error, kinds.CannotStore):
                raise self.refusal(f"cannot become a {wanted}: {error}.") from error
            raise self.refusal(f"its file cannot be used: {str(error)[:300]}.") from error

    def refusal(self, cause: str = "") -> Refusal:
        where = format_path(self.path)
        cause = cause or f"only a parameter that is annotated as a {self.kind} can take it."
        message = f"{where}: this {self.kind} is passed by reference, and {cause}"
        return Refusal("invalid_input", message, path=where)

    def _content(self) -> bytes:
        data = self._described["data"]
        return a2b_base64(data) if data else self._fetch(self._described)

    def _agrees(self, value: Any) -> bool:
        if not self.large:
            fits = least_json_values(value) <= protocol.MAX_JSON_VALUES
            return fits and bool(plain_form(value) == self.shown)
        actual = kinds.preview(value, plain_form)
        # Not the names of dtypes, which differ between versions of a library.
        same_names = list(actual.get("dtypes", ())) == list(self.shown.get("dtypes", ()))
        return same_names and all(actual[key] == self.shown[key] for key in ("shape", "head"))


def in_job(head: dict[str, Any], arguments: dict[str, Any]) -> list[Dataset]:
    """The datasets among a job's arguments. Their files leave the job's "inputs"."""
    places = (each["input"] for each in head["datasets"] if "input" in each)
    paths = {place: head["inputs"].pop(place) for place in places}

    def fetch(described: dict[str, Any]) -> bytes:
        with open(paths[described["input"]], "rb") as file:
            return file.read()

    return find(head["datasets"], arguments, head["max_memory"], fetch)


def find(described: list[dict[str, Any]], root: Any, memory: int, fetch: Fetch) -> list[Dataset]:
    """All of them share the `memory`."""
    found, budget = [], kinds.Budget(memory)
    for each in described:
        holder, key = place_of(root, each["path"])
        found.append(Dataset(each, holder[key], budget, fetch))
    return found


def restore(datasets: list[Dataset], root: Any) -> None:
    """For code with no annotations: each becomes what the tool that made it returned."""
    for dataset in datasets:
        if (value := dataset.load(dataset.kind, json_will_do=False)) is not None:
            holder, key = place_of(root, dataset.path)
            holder[key] = value


@contextmanager
def offered(
    datasets: list[Dataset], arguments: dict[str, Any], adapted: list[str]
) -> Iterator[None]:
    """While pydantic converts the `adapted` arguments, `take` finds these."""
    for dataset in datasets:
        if dataset.large:
            if dataset.path[0] not in adapted:
                raise dataset.refusal()
            holder, key = place_of(arguments, dataset.path)
            holder[key] = dataset
    token = _offered.set({id(each if each.large else each.shown): each for each in datasets})
    try:
        yield
    finally:
        _offered.reset(token)
    for dataset in datasets:
        if dataset.large and not dataset.taken:
            raise dataset.refusal()


def take(value: Any, wanted: str) -> Any:
    """The dataset that an argument stands for, or else the argument."""
    if (dataset := _offered.get({}).get(id(value))) is None:
        return value
    loaded = dataset.load(wanted)
    return value if loaded is None else loaded
