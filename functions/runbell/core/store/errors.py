"""Refusals that an operator can act on. The API turns each into its status."""


class Refused(Exception):
    status = 422
    code = "invalid"


class NotFound(Refused):
    status = 404
    code = "not_found"


class Conflict(Refused):
    status = 409
    code = "conflict"
