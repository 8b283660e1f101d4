"""Labelled images in Darknet's layout: reading, checking, converting, and fitting anchors."""
