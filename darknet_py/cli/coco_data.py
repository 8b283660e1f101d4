"""The class names that Darknet's `detect` reads without being told to."""

import os
from contextlib import suppress
from pathlib import Path

from ..cfg.datafile import DataFile
from ..errors import DarknetError, log
from ..models.model import Model
from ..models.names import names_in

COCO_DATA = "cfg/coco.data"


def coco_data_names(model: Model) -> Path | None:
    """The names file in cfg/coco.data, if it fits. Notebooks copy their own names over it."""
    if not os.path.isfile(COCO_DATA):
        return None
    with suppress(DarknetError):
        file = DataFile.read(COCO_DATA).names
        if file and names_in(file, model.graph.classes):
            log.info("taking the class names from %s, which %s names", file, COCO_DATA)
            return file
    log.warning("%s gives no names that fit this model, so it is not used", COCO_DATA)
    return None


def names_if_nameless(model_words: list[str]) -> Path | None:
    """For our own `detect CFG WEIGHTS`, where the model's own names come first."""
    if len(model_words) != 2 or not os.path.isfile(COCO_DATA):
        return None
    model = Model.of(*model_words).checked()
    return None if model.own_classes.names else coco_data_names(model)
