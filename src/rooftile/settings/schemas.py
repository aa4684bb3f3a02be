"""Reads the YAML that users write, checks it against a JSON schema, and says what is wrong."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rooftile.errors import RooftileError, nearest


class Objection(NamedTuple):
    """`path` leads to the value at fault. `description` is the schema's for the nearest key."""

    path: tuple[str, ...]
    kind: str
    message: str
    description: str
    value: Any


# libyaml's loader is ten times as fast as Python's, and every command reads some YAML.
class StrictLoader(yaml.CSafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_document(self, node: yaml.Node) -> Any:
        for mapping in _mappings_in(node):
            _refuse_a_repeated_key(mapping)
        return super().construct_document(node)


def _mappings_in(root: yaml.Node) -> list[yaml.MappingNode]:
    nodes = [root]
    # An alias may lead back to a node that holds it.
    seen = {root}
    for node in nodes:
        children = []
        if isinstance(node, yaml.MappingNode):
            children = [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = node.value
        nodes += [child for child in children if child not in seen]
        seen.update(children)
    return [node for node in nodes if isinstance(node, yaml.MappingNode)]


def _refuse_a_repeated_key(mapping: yaml.MappingNode) -> None:
    first_lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if not isinstance(key.value, str) or key.value == "<<":
            continue
        line = key.start_mark.line + 1
        if key.value in first_lines:
            raise yaml.YAMLError(
                f"{key.value} appears twice, on lines {first_lines[key.value]} and {line}"
            )
        first_lines[key.value] = line


class TextLoader(StrictLoader):
    """Keeps numbers, dates and `no` as they were typed: a run may be 1.10, and an account 0123."""


for _tag in ("int", "float", "bool", "timestamp"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def load_yaml(path: Path, loader: type[StrictLoader] = StrictLoader) -> Any:
    try:
        with path.open("rb") as file:
            return yaml.load(file, loader)
    except OSError as error:
        raise RooftileError(f"cannot read {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise RooftileError(f"cannot read {path}: {error}") from error


def first_objection(values: Any, schema: Mapping[str, Any]) -> Objection | None:
    """An unknown key comes first, since it often explains a missing one."""
    import jsonschema  # slow to import, and `import rooftile` does not need it

    errors = list(jsonschema.Draft202012Validator(schema).iter_errors(values))
    if not errors:
        return None
    unknown_keys = [error for error in errors if error.validator == "additionalProperties"]
    error = (unknown_keys or errors)[0]
    rule: Any = error.schema
    message = error.message
    if error.validator == "additionalProperties":
        known = list(rule["properties"])
        stray = next(key for key in error.instance if key not in known)
        message = f"{stray!r}; {nearest(stray, known)}the keys are {', '.join(known)}"
    elif error.validator == "enum":
        near = nearest(error.instance, rule["enum"])
        if near:
            message = f"{message}; {near.strip()}"
    return Objection(
        path=tuple(map(str, error.path)),
        kind=str(error.validator),
        message=message,
        description=rule.get("description", ""),
        value=error.instance,
    )


def check(values: Any, schema: Mapping[str, Any], file: Path) -> None:
    """Each `description` in the schema must complete the words "it must be"."""
    objection = first_objection(values, schema)
    if not objection:
        return
    where = ", ".join([str(file), *objection.path])
    if objection.kind == "additionalProperties":
        raise RooftileError(f"{where}: unknown key {objection.message}")
    if objection.kind == "required":
        # The message is "'key' is a required property".
        key = objection.message.split("'")[1]
        raise RooftileError(f"{where}: it needs `{key}`")
    if objection.value is None:
        found = "it is empty, and"
    elif isinstance(objection.value, dict):
        found = "it"
    else:
        found = f"it is {objection.value!r:.80}, and"
    message = f"{where}: {found} must be {objection.description}"
    _, _, near = objection.message.partition("; ")
    if objection.kind == "enum" and near:
        message += f"; {near}"
    raise RooftileError(message)
