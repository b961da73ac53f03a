"""Parse a YAML file that a user wrote, and report syntax errors with their line."""

import re
from pathlib import Path
from typing import Any

import yaml

from clicktide.core.errors import ConfigError

_MAX_FILE_BYTES = 1 << 20
# A tab in the indentation, or a no-break or ideographic space where YAML expects an ASCII space.
_INVALID_WHITESPACE_PATTERN = re.compile(r" *(\t+[^\s#]|(-|\w+:)? *[\xa0\u3000])")


class _StringLoader(yaml.SafeLoader):
    """Rejects duplicate keys, and leaves scalars as strings, because a column may be named `no` or `010`."""

    yaml_implicit_resolvers = {
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key {key_node.value!r}", problem_mark=key_node.start_mark
                )
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """Return the document in the file at `path`. Its untagged scalars are strings or None.

    Raises:
        ConfigError: The file is larger than 1 MB, is not valid YAML, or repeats a key.
        OSError: The file cannot be read.

    >>> _ = Path("example.yaml").write_text("columns: [no, 010]")
    >>> read_yaml(Path("example.yaml"))
    {'columns': ['no', '010']}
    """
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path}: the file is over 1 MB, which is the limit for a configuration file.")
    _validate_whitespace(content.decode(errors="replace"), path)
    try:
        return yaml.load(content, _StringLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line_number}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = str(error).splitlines()[0]
        raise ConfigError(f"{path}: not readable as UTF-8 YAML: {cause}.") from None


def _validate_whitespace(text: str, path: Path) -> None:
    for line_number, line in enumerate(text.splitlines(), 1):
        if _INVALID_WHITESPACE_PATTERN.match(line):
            raise ConfigError(
                f"{path}, line {line_number}: YAML needs ASCII spaces here, not tabs, no-break or full-width spaces."
            )
