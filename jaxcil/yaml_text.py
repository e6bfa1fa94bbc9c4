"""Reading what users type as YAML: configuration files, `--set` values and class names."""

import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from jaxcil.errors import UsageError

_MAX_DEPTH, _MAX_VALUES = 32, 1_000_000


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` pairs. Lists are written `[a, b]`, or `a,b` for encoders and seeds."""
    values = {}
    for key, text in _pairs(texts, "--set takes KEY=VALUE, such as epochs=3"):
        if "{}" in text and not text.startswith(("[", '"', "'")):  # A template is a sentence, not YAML.
            values[key] = text
        else:
            several = key in ("encoders", "seeds") and not text.startswith("[")
            values[key] = load(f"[{text}]" if several else text, f"The value of {key}")
    return values


def sweeps(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read `KEY=A,B,C` lists."""
    pairs = _pairs(texts, "--sweep takes KEY=A,B, such as top_k=1,5")
    return {key: load(text if text.startswith("[") else f"[{text}]", f"The values of {key}") for key, text in pairs}


def names(file: Path) -> dict[str, str]:
    """Read `class: readable name` lines. Everything is text, so classes called `007` or `no` stay that."""
    table = load(file.read_bytes(), str(file), _Text)
    if not isinstance(table, dict) or not all(isinstance(name, str) and name for name in table.values()):
        raise UsageError(f"{file} must hold a `class: readable name` on each line, such as `n01440764: tench`.")
    return table


def load(content: bytes | str, where: str, loader: Any = None) -> Any:
    if isinstance(content, bytes):
        # Text pasted from a web page has no-break spaces in its indents and after its colons.
        content = re.sub(rb"(?m)(?:^|:)(?:\xc2\xa0| )+", lambda match: match[0].replace(b"\xc2\xa0", b" "), content)
    try:
        _require_small(content, where)
        return yaml.load(content, loader or _Values)
    except UsageError:  # It is a ValueError too.
        raise
    except yaml.reader.ReaderError:
        raise UsageError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = re.sub(r'in "<\w+ string>", ', "at ", " ".join(str(error).split()))
        raise UsageError(f"{where} is not valid YAML: {reason}") from None


def _pairs(texts: Iterable[str], usage: str) -> Iterator[tuple[str, str]]:
    for pair in texts:
        key, _, text = (part.strip() for part in pair.partition("="))
        if not (key and text):
            raise UsageError(f"{usage}, not {pair!r}.")
        yield key, text


def _require_small(content: bytes | str, where: str) -> None:
    """Aliases let a few bytes stand for any number of values, so this counts them as if written out."""
    total, sizes, opened = 0, {}, []
    for event in yaml.parse(content, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = _MAX_VALUES  # Until it closes, an alias of it is endless.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > _MAX_DEPTH or total > _MAX_VALUES:
            raise UsageError(f"{where} has more than {_MAX_DEPTH} levels or {_MAX_VALUES:,} values. Simplify it.")


class _Strict(yaml.constructor.BaseConstructor):
    """YAML would let the last of two equal keys win, silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Text(yaml.BaseLoader, _Strict):
    pass


class _Values(yaml.SafeLoader, _Strict):
    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """Read a number in base ten. YAML 1.1 takes 010 for 8, and 1:30 for 90."""
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value


_Values.add_constructor("tag:yaml.org,2002:int", _Values.construct_decimal)
