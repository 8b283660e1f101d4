"""Darknet's own command lines, with the printed lines and file names that scripts expect."""
