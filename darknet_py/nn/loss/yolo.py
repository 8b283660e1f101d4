"""The loss of `[yolo]` and `[Gaussian_yolo]`."""

import torch
from torch import Tensor

from ...cfg.sections import GaussianYolo, Yolo
from .assignment import Matches, best_overlaps, is_first, is_last, match_by_shape
from .boxes import BoxTerms, Pairs, box_terms, exact_giou_loss
from .terms import Prediction, Terms, Truths, cross_entropy, focal_factor, with_delta


def yolo_loss(
    head: Yolo,
    prediction: Prediction,
    truths: Truths,
    size: tuple[int, int],
    box_rule: BoxTerms = box_terms,
) -> Terms:
    """The box, objectness and class terms. `head` stands for all the heads that predicted."""
    raw = prediction.raw.flatten(0, 1)
    probabilities = prediction.probabilities.flatten(0, 1)
    objectness, classes = probabilities[:, 0], probabilities[:, 1:]
    multipliers = _class_multipliers(head, raw)

    overlap, nearest = best_overlaps(prediction.boxes.detach(), truths)
    ignored = overlap > head.ignore_thresh
    if not head.ignore_any_class:
        ignored &= classes.amax(1) > 0.25
    close = (overlap > head.truth_thresh).nonzero()[:, 0] if head.truth_thresh < 1 else nearest[:0]
    shaped = match_by_shape(head, truths, prediction.slots, size)
    # A smooth Gaussian head also teaches the classes, but not the box, of the slots it ignores.
    gaussian = isinstance(head, GaussianYolo)
    hinted = ignored.nonzero()[:, 0] if gaussian and head.objectness_smooth else close[:0]

    # Every match, in Darknet's order. `slots` are the distinct ones, and `row` indexes them.
    slot = torch.cat([hinted, close, shaped.slot])
    truth = torch.cat([nearest[hinted], nearest[close], shaped.truth])
    slots, row = slot.unique(return_inverse=True)
    label, positives = truths.label[truth], raw[slots]

    soft = torch.full_like(slot, torch.nan, dtype=torch.float)
    if head.objectness_smooth:
        soft[len(hinted) : len(hinted) + len(close)] = overlap[close] ** 2
    class_value, class_delta = _class_terms(head, classes[slots], row, label, multipliers, soft)

    boxed = slice(len(hinted), None)
    pairs = Pairs.of(prediction, Matches(slot[boxed], truth[boxed]), truths)
    box_weight = head.iou_normalizer * multipliers[label[boxed]]
    if head.exact_giou:
        box = (box_weight * exact_giou_loss(pairs)).sum()
    else:
        box_value, deltas = box_rule(head, pairs, box_weight[:, None])
        box_delta = deltas.new_zeros(len(slots), head.box_fields).index_add_(0, row[boxed], deltas)
        if gaussian or head.iou_thresh < 1:
            box_delta /= (class_delta > 0).sum(1, keepdim=True).clamp(min=1)
        box = with_delta(box_value, positives[:, : head.box_fields], box_delta)

    target, object_weight = _objectness_targets(head, overlap, ignored, close)
    assigned = is_last(shaped.slot)
    if head.objectness_smooth and not gaussian:  # an assigned slot waits until its box overlaps
        assigned = is_first(shaped.slot) & (target == objectness)[shaped.slot]
    chosen = assigned.nonzero()[:, 0]
    target.index_fill_(0, shaped.slot[chosen], 1)
    object_weight[shaped.slot[chosen]] = multipliers[truths.label[shaped.truth[chosen]]]
    object_value, object_delta = _objectness_terms(head, objectness, target, object_weight)

    terms = {
        "box": box,
        "objectness": with_delta(object_value, raw[:, head.box_fields], object_delta),
        "class": with_delta(class_value, positives[:, head.box_fields + 1 :], class_delta),
    }
    return {name: term * head.delta_normalizer for name, term in terms.items()}


def _class_multipliers(head: Yolo, like: Tensor) -> Tensor:
    if not head.counters_per_class:
        return like.new_ones(head.classes)
    counters = like.new_tensor(head.counters_per_class).clamp(min=1)
    return (counters.max() / counters).clamp(max=head.max_delta)


def _objectness_targets(
    head: Yolo, overlap: Tensor, ignored: Tensor, close: Tensor
) -> tuple[Tensor, Tensor]:
    """Target and weight of each slot, going by overlap alone."""
    if head.objectness_smooth:
        target = ignored * (overlap**2 if isinstance(head, GaussianYolo) else overlap)
        target[close] = overlap[close] ** 2
        return target, torch.ones_like(overlap)
    target = torch.zeros_like(overlap)
    weight = (~ignored).float()
    return target.index_fill_(0, close, 1), weight.index_fill_(0, close, 1)


def _objectness_terms(
    head: Yolo, objectness: Tensor, target: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    value = cross_entropy(objectness, target)
    delta = target - objectness
    weight = weight * head.obj_normalizer
    if alpha := head.objectness_alpha:
        weight = weight * (alpha * target + (1 - alpha) * (1 - target))
    if gamma := head.objectness_gamma:  # the product rule on |error|^gamma x cross-entropy
        error = delta.abs().clamp(min=1e-12)
        weight = weight * error**gamma
        delta = delta + gamma * value * objectness * (1 - objectness) * delta.sign() / error
    return (weight * value).sum(), weight * delta


def _class_terms(
    head: Yolo, classes: Tensor, row: Tensor, label: Tensor, multipliers: Tensor, soft: Tensor
) -> tuple[Tensor, Tensor]:
    """A slot's first match sets all its classes; later ones rewrite only their own class.

    `classes` has a row per distinct slot. `soft` holds a match's own target, or NaN.
    """
    smoothing = head.label_smooth_eps / 2
    target = torch.full_like(classes, smoothing)
    weight = torch.ones_like(classes)
    own_weight = multipliers[label]
    own_target = torch.full_like(own_weight, 1 - smoothing)
    if head.focal_loss:
        first = is_first(row)
        opening = first & soft.isnan()
        target.zero_()
        weight[row[first]] = focal_factor(classes[row[first], label[first]])[:, None]
        own_target[opening], own_weight[opening] = 1, weight[row[opening], 0]
    elif head.counters_per_class:
        opening = is_first(row) & soft.isnan()
        own_weight = torch.where(opening, own_weight * head.cls_normalizer, own_weight)
    last = is_last(row * head.classes + label).nonzero()[:, 0]
    written = row[last], label[last]
    target[written] = torch.where(soft.isnan(), own_target, soft)[last]
    weight[written] = own_weight[last]
    return (weight * cross_entropy(classes, target)).sum(), weight * (target - classes)
