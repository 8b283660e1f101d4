"""Edits as functions from `Cfg` to `Cfg`. They work from the graph and keep all other text."""
