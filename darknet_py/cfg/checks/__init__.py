"""Checks that span several sections. A section's own keys are checked where it is declared."""
