"""The texts of a table's caveats, by their severity."""


def doubts(table):
    return [caveat.text for caveat in table.caveats if caveat.severity == "doubt"]


def others(table):
    """The warnings and the notes, as a summary lists them."""
    return [str(caveat) for caveat in table.caveats if caveat.severity != "doubt"]
