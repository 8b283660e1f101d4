"""The cfg language, from text to a checked graph of layers. Needs neither torch nor OpenCV."""
