"""The commands. Each takes the options of its command as keywords, with `_` for `-`."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

from . import _native
from ._native import Report

Path = str | os.PathLike[str]
# True gives a switch, a sequence repeats the option, and None leaves it out.
Option = bool | float | Path | Sequence[float | Path] | None


def keywords(options: Mapping[str, Option]) -> list[tuple[str, bool | list[str]]]:
    def word(name: str, value: object) -> str:
        if isinstance(value, (str, os.PathLike)):
            return os.fspath(value)
        if isinstance(value, Integral):
            return str(int(value))
        if isinstance(value, Real):
            return str(int(float(value)) if float(value).is_integer() else value)
        raise TypeError(f"{name}: expected a number, a string or a path, found {type(value).__name__}")

    def given(name: str, value: object) -> bool | list[str]:
        if isinstance(value, bool):
            return value
        return [word(name, one) for one in (value if isinstance(value, (list, tuple, range)) else [value])]

    return [(name, given(name, value)) for name, value in options.items() if value is not None]


def build(
    model: Path | None = None, *, variant: str | None = None, recipe: Path | None = None, **options: Option
) -> Report:
    """Graft, build and verify an ONNX decoder, a built-in variant or a recipe, into the folder `out`.

    A model needs `sample_rate`. A check that fails is no error: it is in the report.
    """
    if model is variant is recipe is None:
        raise TypeError("build() needs a model, a variant or a recipe")
    return _native.build(keywords({"model": model, "variant": variant, "recipe": recipe, **options}))


def verify(folder: Path | None = None, **options: Option) -> Report:
    """Check an output folder, or the pair `limited` and `noclip`."""
    return _native.verify(None if folder is None else os.fspath(folder), keywords(options))


def graft(model: Path, out: Path, **options: Option) -> list[str]:
    """Put the limiter in a graph, and return what was done, a line each."""
    return _native.graft(os.fspath(model), os.fspath(out), keywords(options))


def export(folder: Path, *, triton: Path, **options: Option) -> list[str]:
    """Put a folder's decoder in a Triton model repository, and return what was done, a line each."""
    return _native.export(os.fspath(folder), os.fspath(triton), keywords(options))
