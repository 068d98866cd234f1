"""Reads the SAM template that ships with the package."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from runbell.project.app import SCAFFOLD


class _Intrinsics(SafeConstructor):
    """Reads `!Ref X` and its kin in their long form."""

    def intrinsic(self, name: str, node: Node) -> dict[str, Any]:
        key = name if name in ("Ref", "Condition") else f"Fn::{name}"
        if isinstance(node, ScalarNode):
            return {key: self.construct_scalar(node)}
        if isinstance(node, SequenceNode):
            return {key: self.construct_sequence(node, deep=True)}
        return {key: self.construct_mapping(node, deep=True)}


# The base class shares its table of constructors with every other reader of YAML.
_Intrinsics.yaml_multi_constructors = {"!": _Intrinsics.intrinsic}


def _parse(text: str) -> dict[str, Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Intrinsics
    return dict(yaml.load(text) or {})


@cache
def template() -> dict[str, Any]:
    """The parsed template. It is shared: do not change it."""
    return _parse((SCAFFOLD / "template.yaml").read_text("utf-8"))


@cache
def resources(kind: str) -> dict[str, dict[str, Any]]:
    """The properties of each resource of one type, by logical id. They are shared too.

    Only those are parsed, since the whole template would add a fifth of a second to the harness's start.
    """
    entries = re.split(r"(?m)^(?=(?:  )?\w)", (SCAFFOLD / "template.yaml").read_text("utf-8"))
    own = "".join(each for each in entries if re.search(rf"[ {{]Type: {kind}[,}}\s]", each))
    return {name: each.get("Properties", {}) for name, each in _parse(own).items() if each["Type"] == kind}


def granted_actions() -> set[str]:
    """Every IAM action that some statement allows, under any parameters."""
    return set(_granted(template()["Resources"]))


def _granted(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        if part.get("Effect") == "Allow":
            yield from [part["Action"]] if isinstance(part["Action"], str) else part["Action"]
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        yield from _granted(each)
