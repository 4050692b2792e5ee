"""A job is one tool, its arguments, and the answer and files that it must give."""

import inspect
import sqlite3
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

ANYTHING = object()
"""For an answer that depends on where the tool runs, such as a path."""


class Sample(str):
    """An argument that is one of the files in samples.py."""


@dataclass(frozen=True)
class Job:
    name: str
    source: str
    arguments: dict[str, object]
    answer: object
    files: dict[str, str]
    """For each file's name, some text that `describe` must find in it."""

    def fault(self, answer: object, files: list[Path]) -> str | None:
        if self.answer is not ANYTHING and answer != self.answer:
            return f"answered {answer!r:.200}"
        by_name = {file.name: file for file in files}
        for name, text in self.files.items():
            if name not in by_name:
                return f"{name} is missing"
            if text not in describe(by_name[name]):
                return f"{name} lacks {text!r}"
        extra = by_name.keys() - self.files.keys()
        return f"also gave {sorted(extra)[:5]}" if extra else None


JOBS: list[Job] = []


def job(answer: object, files: dict[str, str] | None = None, /, **arguments: object) -> Callable:
    def register(function: Callable) -> Callable:
        text = inspect.getsource(function)
        source = "from pathlib import Path\n\n" + text[text.index(f"def {function.__name__}(") :]
        JOBS.append(Job(function.__name__, source, arguments, answer, files or {}))
        return function

    return register


def describe(file: Path) -> str:
    """What a file holds, as text. A damaged file raises."""
    import duckdb
    import pandas as pd
    import pypdf
    from PIL import Image

    match file.suffix:
        case ".png" | ".jpg" | ".gif" | ".webp" | ".ico":
            with Image.open(file) as image:
                image.load()
                return f"{image.format} {image.width}x{image.height} {image.mode}"
        case ".pdf":
            reader = pypdf.PdfReader(file)
            if reader.is_encrypted:
                return "encrypted"
            return f"{len(reader.pages)} pages " + "".join(p.extract_text() for p in reader.pages)
        case ".xlsx":
            sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str)
            return "".join(name + "\n" + rows.to_csv(index=False) for name, rows in sheets.items())
        case ".parquet":
            return pd.read_parquet(file).to_csv(index=False)
        case ".zip" | ".docx" | ".pptx":
            with zipfile.ZipFile(file) as archive:
                return "".join(f"{name} {archive.read(name)!r}" for name in archive.namelist())
        case ".tgz":
            with tarfile.open(file) as archive:
                return " ".join(archive.getnames())
        case ".db":
            with closing(sqlite3.connect(file)) as database:
                return "\n".join(database.iterdump())
        case ".duckdb":
            with duckdb.connect(file) as database:
                return str(database.sql("show tables").fetchall())
    return file.read_text(errors="replace")
