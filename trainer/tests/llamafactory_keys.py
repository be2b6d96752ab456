"""Prints internal/recipe/dialect/llamafactory/keys.txt. Run it with the interpreter of `tutti env --llamafactory`."""

import dataclasses
import enum
import types
import typing

from llamafactory.hparams.parser import _TRAIN_ARGS

SECRETS = ("hub_token", "_api_key", "_secret")
PLAIN = {bool: "flag", int: "whole", float: "number", str: "text"}


def kind_of(hint):
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(hint) if option is not type(None)]
        choices = [option for option in options if isinstance(option, enum.EnumType)]
        return kind_of((choices or options)[0]) if choices or len(options) == 1 else "any"
    if typing.get_origin(hint) is typing.Literal:
        return "|".join(typing.get_args(hint))
    if isinstance(hint, enum.EnumType):
        return "|".join(member.value for member in hint)
    return PLAIN.get(hint, "any")


kinds = {
    field.name: "secret" if field.name.endswith(SECRETS) else kind_of(typing.get_type_hints(group)[field.name])
    for group in _TRAIN_ARGS
    for field in dataclasses.fields(group)
    if field.init and not field.name.startswith("_")
}
for name in sorted(kinds):
    print(name, kinds[name])
