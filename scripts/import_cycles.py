"""Fail if files under src import each other in a circle. Tests may import what they like."""

import graphlib
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"
USE = re.compile(r"^(pub\S* )?use (.*?);", re.MULTILINE | re.DOTALL)

Name = tuple[str, ...]


def module_of(file: Path) -> Name:
    parts = file.relative_to(SOURCE).with_suffix("").parts
    return parts[:-1] if parts[-1] == "mod" else parts


def flattened(tree: str) -> list[str]:
    """The paths that `a::{b, c::{d, e}}` stands for."""
    stem, brace, rest = tree.strip().partition("{")
    if not brace:
        return [stem.split(" as ")[0]] if stem else []
    branches, depth = [""], 0
    for letter in rest[:-1]:
        depth += (letter == "{") - (letter == "}")
        if letter == "," and depth == 0:
            branches.append("")
        else:
            branches[-1] += letter
    return [stem + path for branch in branches for path in flattened(branch)]


class Crate:
    def __init__(self) -> None:
        files = [file for file in SOURCE.rglob("*.rs") if "test" not in str(file.relative_to(SOURCE))]
        self.code = {module_of(file): file.read_text().split("#[cfg(test)]\nmod tests {")[0] for file in files}

    def absolute(self, module: Name, path: str) -> Name:
        """Empty for a path into another crate."""
        parts = [part for part in path.split("::") if part != "self"]
        if parts[0] == "crate":
            return tuple(parts[1:])
        ups = parts.count("super")
        is_own = ups > 0 or (*module, parts[0]) in self.code
        return (*module[: len(module) - ups], *parts[ups:]) if is_own else ()

    def used(self, module: Name, only_public: bool = False) -> list[Name]:
        trees = [tree for public, tree in USE.findall(self.code[module]) if public or not only_public]
        return [self.absolute(module, path) for tree in trees for path in flattened(tree)]

    def home(self, name: Name) -> Name:
        """The module that defines a name, through any re-export."""
        module = next((name[:end] for end in range(len(name), 0, -1) if name[:end] in self.code), ())
        item = name[len(module) : len(module) + 1]
        if module and item:
            for exported in self.used(module, only_public=True):
                if exported[-1:] == item:
                    return self.home(exported)
        return module

    def imports(self, module: Name) -> set[Name]:
        inline = re.findall(r"\b\w+(?:::\w+)+", USE.sub("", self.code[module]))
        names = self.used(module) + [self.absolute(module, path) for path in inline]
        return {self.home(name) for name in names} - {module, ()}


def main() -> None:
    crate = Crate()
    try:
        graphlib.TopologicalSorter({module: crate.imports(module) for module in crate.code}).prepare()
    except graphlib.CycleError as error:
        sys.exit("import cycle: " + " -> ".join("::".join(module) for module in reversed(error.args[1])))


if __name__ == "__main__":
    main()
