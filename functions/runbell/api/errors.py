"""The refusals that only HTTP has. The others are in `core.errors`."""

from runbell.core.store.errors import Refused


class Unauthorized(Refused):
    status = 401
    code = "unauthorized"


class Forbidden(Refused):
    status = 403
    code = "forbidden"


class MethodNotAllowed(Refused):
    status = 405
    code = "method_not_allowed"

    def __init__(self, methods: list[str]) -> None:
        self.allow = ", ".join(methods)
        super().__init__(f"this path takes only {self.allow}")


class TooLarge(Refused):
    status = 413
    code = "too_large"
