"""Users' text on its way to a terminal."""


def printable(text: str) -> str:
    """One line, with control and invisible characters spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
