"""Cheaper ways to the same answers from moto, which still validates and does everything.

What goes is work that is repeated with the same result. `tests/test_shortcuts.py` compares the two paths.
"""

from copy import deepcopy
from functools import cache, lru_cache
from typing import Any

from moto.core import loaders, responses, utils
from moto.core.serialize import BaseJSONSerializer
from moto.dynamodb.models.dynamo_type import LimitedSizeDict
from moto.dynamodb.parsing import validators
from moto.dynamodb.parsing.ast_nodes import DepthFirstTraverser, Node  # type: ignore[attr-defined]
from moto.dynamodb.parsing.expressions import UpdateExpressionParser  # type: ignore[attr-defined]
from moto.dynamodb.parsing.validators import ActionCountValidator

_moto_structure: Any = BaseJSONSerializer._serialize_type_structure


def _structure(serializer: Any, serialized: Any, value: Any, shape: Any, key: str) -> None:
    """moto looks for each absent member, such as nine of an attribute's ten types, under many names."""
    is_dynamodb = serializer.service_model.service_name == "dynamodb"
    if not (is_dynamodb and type(value) is dict and value.keys() <= shape.members.keys()):
        _moto_structure(serializer, serialized, value, shape, key)
        return
    within = serialized.setdefault(key, {}) if key else serialized
    for name, member in value.items():
        if member is not None:
            serializer._serialize(within, member, shape.members[name], name)


def _clone(node: Any) -> Any:
    """`deepcopy` for a syntax tree, without the general machinery."""
    if type(node) not in _NODES:
        return deepcopy(node)
    twin: Any = object.__new__(type(node))
    twin.__dict__.update(node.__dict__)
    if node.children:
        twin.children = [_clone(child) for child in node.children]
        for child in twin.children:
            if type(child) in _NODES:
                child.parent = twin
    return twin


def _traverse(traverser: Any, root: Any) -> Any:
    """As moto does it, but asking once for each class of node whether it is wanted."""
    wanted, before = _subclasses(traverser.nodes_to_be_processed()), traverser.pre_processing_of_child

    def visit(node: Any, place: int) -> Any:
        parent = node.parent
        for at, child in enumerate(node.children or ()):
            before(node, at)
            if type(child) in _NODES:
                visit(child, at)
        if type(node) in wanted:
            node = traverser.process(node)
            node.parent = parent
            if parent:
                parent.children[place] = node
        return node

    return visit(root, -1)


def _unmeasured(attrs: dict[str, Any]) -> LimitedSizeDict:
    """To copy an item, moto would measure all of it again for each of its attributes."""
    made = LimitedSizeDict()
    dict.update(made, attrs)
    return made


@cache
def _subclasses(classes: Any) -> frozenset[type]:
    return frozenset(classes).union(*(_subclasses(tuple(each.__subclasses__())) for each in classes))


_NODES = _subclasses((Node,))
PATCHES: list[tuple[Any, str, Any]] = [
    (responses, "method_names_from_class", cache(utils.method_names_from_class)),
    (responses, "camelcase_to_underscores", cache(utils.camelcase_to_underscores)),
    (utils, "create_loader", cache(loaders.create_loader)),  # Each would list every service's folder.
    (BaseJSONSerializer, "_serialize_type_structure", _structure),
    (LimitedSizeDict, "__reduce_ex__", lambda attrs, _: (_unmeasured, (dict(attrs),))),
    # A tree can be shared, because the validator copies it before it changes anything.
    (UpdateExpressionParser, "make", staticmethod(lru_cache(2000)(UpdateExpressionParser.make))),
    (validators, "deepcopy", _clone),
    (DepthFirstTraverser, "traverse", _traverse),
    # moto counts the clauses under every node, though those under the root include them all.
    (ActionCountValidator, "traverse", ActionCountValidator.verify_action_counts),
]
