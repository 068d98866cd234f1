"""Reads and writes plain values: bodies, mail, times, crons and exprs. Nothing here does IO."""
