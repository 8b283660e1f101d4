"""The `data.yaml` of Ultralytics and Roboflow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import DarknetError
from ..files import BOM, StrPath, read_text


def is_yaml(path: StrPath) -> bool:
    """Going by its name."""
    return Path(path).suffix.lower() in (".yaml", ".yml")


@dataclass(frozen=True)
class DataYaml:
    """Every value is text, so a class called `no` or `010` keeps its name."""

    path: Path
    values: dict[str, Any]
    lines: dict[str, int]

    @classmethod
    def read(cls, path: StrPath) -> DataYaml:
        """Nothing in the file is run or downloaded."""
        import yaml

        text = read_text(path, comment="#").text.replace(BOM, "")
        try:
            loader = yaml.BaseLoader(text.replace("\t", "  ").replace("\xa0", " "))
            root = loader.get_single_node()
            document = loader.construct_document(root) if root else None
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            cause = getattr(error, "problem", "")
            hint = "check the indentation and the quotes, and write paths with / for \\"
            message = f"this is not YAML: {cause or 'it holds a character that YAML forbids'}"
            raise DarknetError.at(Path(path), message, hint, line=mark and mark.line + 1) from None
        if not root or not isinstance(document, dict):
            hint = "write a space after each colon"
            raise DarknetError.at(Path(path), "expected train:, val: and names:", hint)
        lines = {key.value.lower(): key.start_mark.line + 1 for key, _ in root.value}
        return cls(Path(path), {key.lower(): value for key, value in document.items()}, lines)

    def texts(self, key: str) -> list[str]:
        """A key's value, or its list of values. It is empty if the key is not set."""
        value = self.values.get(key, [])
        listed = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in listed):
            raise self.error(key, f"{key} should be text, or a list of texts")
        return [each for each in listed if each not in ("", "~", "null")]

    @property
    def names(self) -> list[str]:
        """With only a count, the classes are called by their numbers."""
        names = self.values.get("names")
        count = "".join(self.texts("nc"))
        if not names and count.isdecimal() and 0 < float(count) <= limits.CLASSES:
            return [str(number) for number in range(int(count))]
        if isinstance(names, dict):
            if missing := [n for n in range(len(names)) if str(n) not in names]:
                raise self.error("names", f"class {missing[0]} has no name", "number them from 0")
            names = [names[str(number)] for number in range(len(names))]
        if not (names and isinstance(names, list) and all(isinstance(n, str) for n in names)):
            raise self.error("names", "expected the class names", "for example, names: [cat, dog]")
        return [" ".join(name.split()) or str(number) for number, name in enumerate(names)]

    def error(self, key: str, message: str, hint: str = "") -> DarknetError:
        """One that names the key's line."""
        return DarknetError.at(self.path, message, hint, line=self.lines.get(key))
