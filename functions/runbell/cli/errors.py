"""How a command fails: one line, and an exit code that a script can act on."""


class Failure(Exception):
    code = 1


class UsageError(Failure):
    code = 2


class Unreachable(Failure):
    code = 3


class Denied(Failure):
    code = 4


class Unauthorized(Denied):
    """HTTP 401: the token or signature was not accepted."""


class Forbidden(Denied):
    """HTTP 403: the token lacks a scope."""


class NotFound(Failure):
    code = 5
