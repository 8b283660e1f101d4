"""The loss of `[region]`: squared errors, with one positive slot per truth."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...cfg.sections import Region
from .assignment import Matches, best_overlaps, is_last
from .boxes import Pairs
from .overlap import iou, shape_overlap
from .terms import Prediction, Terms, Truths, focal_factor, with_delta

PRIOR_IMAGES = 12800  # until this many are seen, every slot is drawn to its cell and anchor
PRIOR_WEIGHT = 0.01


def region_loss(head: Region, prediction: Prediction, truths: Truths, seen: int) -> Terms:
    """The box, objectness and class terms, summed over the images."""
    overlap, nearest = best_overlaps(prediction.boxes.detach(), truths)
    ignored = (overlap > head.thresh) & (head.classfix != -1)
    matches = _match(head, prediction, truths)
    pairs = Pairs.of(prediction, matches, truths)
    # With `classfix`, an ignored slot still learns the class of the truth that it overlaps.
    hinted = (ignored & (head.classfix > 0)).nonzero()[:, 0]
    return {
        "box": _box_term(head, prediction, matches.slot, pairs, seen),
        "objectness": _objectness_term(head, prediction, matches.slot, pairs, overlap, ignored),
        "class": _class_term(head, prediction, truths, Matches(hinted, nearest[hinted]), matches),
    }


def _box_term(
    head: Region, prediction: Prediction, slot: Tensor, pairs: Pairs, seen: int
) -> Tensor:
    raw = prediction.raw.flatten(0, 1)
    offsets = prediction.offsets.flatten(0, 1)
    error = torch.cat([0.5 - offsets, -raw[:, 2:4].detach()], 1)
    weight = torch.full_like(offsets[:, 0], PRIOR_WEIGHT * (seen < PRIOR_IMAGES))
    size_error = pairs.true_growth.log() - pairs.raw[:, 2:4]
    error[slot] = torch.cat([pairs.offset_error(pairs.truth[:, :2]), size_error], 1)
    weight[slot] = head.coord_scale
    slope = F.pad(offsets * (1 - offsets), (0, 2), value=1)
    return _squared(raw[:, :4], error, weight[:, None], slope)


def _objectness_term(
    head: Region,
    prediction: Prediction,
    slot: Tensor,
    pairs: Pairs,
    overlap: Tensor,
    ignored: Tensor,
) -> Tensor:
    raw = prediction.raw.flatten(0, 1)[:, 4]
    objectness = prediction.probabilities.flatten(0, 1)[:, 0]
    target = overlap * (head.classfix == -1)
    weight = head.noobject_scale * ~ignored
    target[slot] = iou(pairs.box.detach(), pairs.truth) if head.rescore else 1
    weight[slot] = head.object_scale
    return _squared(raw, target - objectness, weight, objectness * (1 - objectness))


def _class_term(
    head: Region, prediction: Prediction, truths: Truths, hinted: Matches, matches: Matches
) -> Tensor:
    probabilities = prediction.probabilities.flatten(0, 1)
    objectness, classes = probabilities[:, 0], probabilities[:, 1:]
    rows = torch.cat([hinted.slot, matches.slot])
    label = truths.label[torch.cat([hinted.truth, matches.truth])]
    weight = torch.full_like(rows, head.class_scale, dtype=torch.float)
    if head.classfix == 2:
        weight[: len(hinted.slot)] *= objectness[hinted.slot]
    last = is_last(rows)
    rows, label, weight = rows[last], label[last], weight[last]
    true_probability = classes[rows, label]
    if head.focal_loss:
        weight *= focal_factor(true_probability)
    error = F.one_hot(label, head.classes) - classes[rows]
    value = -true_probability.clamp(min=1e-30).log() if head.softmax else error.square().sum(1) / 2
    raw = prediction.raw.flatten(0, 1)[rows, 5:]
    return with_delta((weight * value).sum(), raw, weight[:, None] * error)


def _match(head: Region, prediction: Prediction, truths: Truths) -> Matches:
    """The slot of the truth's cell that is most alike in shape. A later truth takes it over."""
    cell = prediction.slots.holding(truths.image, truths.boxes[:, :2])
    predicted = prediction.boxes.detach().flatten(0, 1)[cell, 2:]
    sizes = prediction.slots.anchors if head.bias_match else predicted
    slot = cell[:, 0] + shape_overlap(sizes, truths.boxes[:, None, 2:]).argmax(1)
    truth = is_last(slot).nonzero()[:, 0]
    return Matches(slot[truth], truth)


def _squared(raw: Tensor, error: Tensor, weight: Tensor, slope: Tensor) -> Tensor:
    return with_delta((weight * error.square() / 2).sum(), raw, weight * error * slope)
