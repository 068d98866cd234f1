"""Cheaper ways to the same answers from moto, for Runbell's own tests.

botocore still builds each request, emits its events and parses the reply, and moto still validates and does
everything. What goes is the HTTP between them, and work that is repeated with the same result.
`test_shortcuts.py` compares the two paths. The one event that is lost is `request-created`, which signs.
"""

from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import cache, lru_cache
from types import SimpleNamespace
from unittest.mock import patch

from botocore.endpoint import Endpoint
from botocore.errorfactory import ClientExceptionsFactory
from botocore.hooks import EventAliaser
from moto.core import responses
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.exceptions import HTTPException
from moto.core.models import DEFAULT_ACCOUNT_ID, botocore_stubber
from moto.core.parse import JSONParser
from moto.core.serialize import BaseJSONSerializer
from moto.dynamodb.parsing import validators
from moto.dynamodb.parsing.ast_nodes import DepthFirstTraverser, Node
from moto.dynamodb.parsing.expressions import UpdateExpressionParser
from moto.dynamodb.parsing.validators import ActionCountValidator
from moto.dynamodb.responses import DynamoHandler
from moto.sqs.responses import SQSResponse

from runbell.testing.cloud import REGION

_create_request = Endpoint.create_request
_process_request = BotocoreStubber.process_request
_serialize_structure = BaseJSONSerializer._serialize_type_structure


class Unsigned(SimpleNamespace):
    """A request that goes straight to one of moto's handlers."""

    def reset_stream(self):
        pass


class Direct:
    """In place of what a handler would work out from an HTTP request."""

    region, partition, current_account, path = REGION, "aws", DEFAULT_ACCOUNT_ID, "/"

    def answer(self, request):
        self.uri, self.operation = request.url, request.model.name
        self.uri_match, self.response_headers = {}, {}
        model = responses.get_service_model(self.service_name).operation_model(self.operation)
        self.params = JSONParser(model, map_type=self.PROTOCOL_PARSER_MAP_TYPE).parse({"body": request.body})
        try:
            return self.call_action()
        except HTTPException as error:
            return error.code, error.get_headers(), error.get_body()

    def _get_action(self):
        return self.operation

    def determine_response_protocol(self, _):
        return "json"

    def _enrich_response(self, headers, body):
        return headers, body


HANDLERS = {
    f"https://{service}.{REGION}.amazonaws.com/": type(handler.__name__, (Direct, handler), {})
    for service, handler in (("dynamodb", DynamoHandler), ("sqs", SQSResponse))
}


def _create(endpoint, params, operation_model=None):
    if botocore_stubber.enabled and params["url"] in HANDLERS:
        return Unsigned(**params, model=operation_model)
    return _create_request(endpoint, params, operation_model)


def _process(stubber, request):
    if isinstance(request, Unsigned):
        return HANDLERS[request.url]().answer(request)
    return _process_request(stubber, request)


def _serialize(serializer, serialized, value, shape, key):
    """moto looks for each absent member, such as nine of an attribute's ten types, under many names."""
    if type(value) is not dict or not value.keys() <= shape.members.keys() or not _is_dynamodb(serializer):
        return _serialize_structure(serializer, serialized, value, shape, key)
    within = serialized.setdefault(key, {}) if key else serialized
    for name, member in value.items():
        if member is not None:
            serializer._serialize(within, member, shape.members[name], name)
    return None


def _is_dynamodb(serializer):
    return serializer.service_model.service_name == "dynamodb"


def _clone(node):
    """`deepcopy` for a syntax tree, without the general machinery."""
    if type(node) not in _NODES:
        return deepcopy(node)
    twin = object.__new__(type(node))
    twin.__dict__.update(node.__dict__)
    if node.children:
        twin.children = [_clone(child) for child in node.children]
        for child in twin.children:
            if type(child) in _NODES:
                child.parent = twin
    return twin


def _traverse(traverser, root):
    """As moto does it, but asking once for each class of node whether it is wanted."""
    wanted, before = _subclasses(traverser.nodes_to_be_processed()), traverser.pre_processing_of_child

    def visit(node, place):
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


@cache
def _subclasses(classes):
    return frozenset(classes).union(*(_subclasses(tuple(each.__subclasses__())) for each in classes))


def _shared(method):
    """Have one object, with its cache, answer for all of its class."""
    return type(method.__self__), method.__name__, staticmethod(method)


_NODES = _subclasses((Node,))
_SHORTCUTS = [
    (Endpoint, "create_request", _create),
    (BotocoreStubber, "process_request", _process),
    (responses, "method_names_from_class", cache(responses.method_names_from_class)),
    (responses, "camelcase_to_underscores", cache(responses.camelcase_to_underscores)),
    (BaseJSONSerializer, "_serialize_type_structure", _serialize),
    # A tree can be shared, because the validator copies it before it changes anything.
    (UpdateExpressionParser, "make", staticmethod(lru_cache(2000)(UpdateExpressionParser.make))),
    (validators, "deepcopy", _clone),
    (DepthFirstTraverser, "traverse", _traverse),
    # moto counts the clauses under every node, though those under the root include them all.
    (ActionCountValidator, "traverse", ActionCountValidator.verify_action_counts),
    # Each harness has a new session, which would work these out again.
    _shared(EventAliaser(None)._alias_event_name),
    _shared(ClientExceptionsFactory().create_client_exceptions),
]


@contextmanager
def taken():
    with ExitStack() as stack:
        for shortcut in _SHORTCUTS:
            stack.enter_context(patch.object(*shortcut))
        yield
