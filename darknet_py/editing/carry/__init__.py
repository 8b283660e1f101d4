"""Carries weights from a graph to an edited one, keeping what the network computes."""
