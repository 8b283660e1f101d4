"""The arithmetic of each section, in torch."""
