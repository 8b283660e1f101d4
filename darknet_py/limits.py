"""Input past these limits is refused before memory is spent on it."""

CFG_BYTES = 4_000_000  # also .data, .names and label files
LIST_BYTES = 1_000_000_000  # image lists and annotation files
CLASSES = 1_000_000
LAYERS = 10_000
PARAMETERS = 1_000_000_000
MAP_VALUES = 1_000_000_000  # in one layer's input or output, for one image
IMAGE_PIXELS = 170_000_000
DOWNLOADED_IMAGE_BYTES = 200_000_000
