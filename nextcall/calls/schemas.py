"""Reads pydantic's schemas, and changes those that it writes but does not read back."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

from pydantic_core import CoreConfig, SchemaValidator, core_schema, to_json

Schema = dict[str, Any]

_CONFIG = CoreConfig(val_json_bytes="base64")
# The keys of a schema that hold the user's values, or nothing that validation uses.
_NOT_SCHEMAS = frozenset({"default", "expected", "members", "metadata", "serialization", "config"})


def validator(schema: Any) -> SchemaValidator:
    """Return a validator that reads `Iterable[...]` as a list.

    Pydantic's own would give an iterator, which can be read only once.
    """
    return SchemaValidator(_rewrite(schema, _list_for_iterable), _CONFIG)


def enum_validator(schema: Any) -> SchemaValidator:
    """Like `validator`, but it also finds literals and enum members by their JSON."""
    schema = _rewrite(_rewrite(schema, _list_for_iterable), _find_members)
    # A model brings a ready validator that ignores our changes. Only a recent pydantic can be
    # told to build another; with an older one, such a model is refused when it is sent.
    with suppress(TypeError):
        return SchemaValidator(schema, _CONFIG, _use_prebuilt=False)
    return SchemaValidator(schema, _CONFIG)


class Aliases(NamedTuple):
    # For each alias, the names of the fields that are read from it.
    names: dict[str, list[str]]
    # The keys from whose insides a field is read, with an `AliasPath`.
    paths: set[str]


def aliases(schema: Any) -> Aliases:
    """Return the aliases that the schema's models, dataclasses and typed dicts read."""
    found = Aliases({}, set())

    def note(node: Schema) -> Schema:
        if node["type"] not in ("model-fields", "typed-dict", "dataclass-args"):
            return node
        fields = node["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        for name, field in fields.items():
            # Pydantic writes an alias as a key, as one path, or as a list of paths.
            alias = field.get("validation_alias") or name
            path_or_paths: Any = [alias] if isinstance(alias, str) else alias
            paths = path_or_paths if isinstance(path_or_paths[0], list) else [path_or_paths]
            for key, *below in paths:
                if below:
                    found.paths.add(key)
                else:
                    found.names.setdefault(key, []).append(name)
        return node

    _rewrite(schema, note)
    return found


def _rewrite(node: Any, change: Callable[[Schema], Any]) -> Any:
    """Return a copy of the schema, with `change` applied to each schema in it."""
    if type(node) in (list, tuple):
        return type(node)(_rewrite(part, change) for part in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):
        # A model's fields or a union's choices, under names that the user chose.
        return {name: _rewrite(part, change) for name, part in node.items()}
    return change(
        {key: part if key in _NOT_SCHEMAS else _rewrite(part, change) for key, part in node.items()}
    )


def _list_for_iterable(schema: Schema) -> Schema:
    return schema | {"type": "list"} if schema["type"] == "generator" else schema


def _find_members(schema: Schema) -> Any:
    if schema["type"] == "tagged-union":
        choices = schema["choices"]
        by_value = {tag.value: choices[tag] for tag in choices if isinstance(tag, Enum)}
        return schema | {"choices": by_value | choices}
    if schema["type"] not in ("literal", "enum"):
        return schema
    members = schema["expected" if schema["type"] == "literal" else "members"]
    by_json = {_json(member): member for member in members}

    def find_member(stored: object) -> object:
        # A dict's key is always text, so the key 1 was stored as "1".
        as_key = by_json.get(stored, stored) if isinstance(stored, str) else stored
        return by_json.get(_json(stored), as_key)

    inner: Any = {key: part for key, part in schema.items() if key != "ref"}
    return core_schema.no_info_before_validator_function(find_member, inner, ref=schema.get("ref"))


def _json(value: object) -> str:
    return to_json(value, bytes_mode="base64", serialize_unknown=True).decode()
