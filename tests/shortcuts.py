"""What Runbell's own tests add to the harness's shortcuts.

botocore still builds each request, emits its events and parses the reply, and moto still validates and does
everything. What goes is the HTTP between them, and work that is repeated with the same result.
`test_shortcuts.py` compares the two paths. The one event that is lost is `request-created`, which signs.
"""

from contextlib import ExitStack, contextmanager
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
from moto.dynamodb.responses import DynamoHandler
from moto.sqs.responses import SQSResponse

from runbell.testing.cloud import REGION

_create_request = Endpoint.create_request
_process_request = BotocoreStubber.process_request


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


def _shared(method):
    """Have one object, with its cache, answer for all of its class."""
    return type(method.__self__), method.__name__, staticmethod(method)


_SHORTCUTS = [
    (Endpoint, "create_request", _create),
    (BotocoreStubber, "process_request", _process),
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
