"""Parsing and printing. Everything heavy is imported late, so that --help is quick."""
