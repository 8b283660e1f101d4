"""Engines: each is one callable from a batch of pixels to decoded candidates."""
