"""Matched mean intersection over union, against its definition."""

from itertools import permutations

import numpy as np
import pytest

from gpucluster.metrics import matched_iou_score

RNG = np.random.default_rng(0)
REFERENCES = RNG.integers(4, size=(3, 20, 15)).repeat(2, axis=2)
LABELS = np.where(RNG.random((3, 20, 30)) < 0.6, 3 - REFERENCES, RNG.integers(-1, 5, (3, 20, 30)))


def compute_mean_iou(predicted, truth):
    return np.mean([
        ((predicted == c) & (truth == c)).sum() / ((predicted == c) | (truth == c)).sum()
        for c in np.unique(truth)
    ])  # fmt: skip


def test_one_to_one_matching_maximizes_agreement(device):
    is_scored = (LABELS >= 0) & (REFERENCES != 3)
    labels, truth = LABELS[is_scored], REFERENCES[is_scored]
    candidates = (np.array(mapping)[labels] for mapping in permutations(range(5)))
    expected = compute_mean_iou(max(candidates, key=lambda x: (x == truth).sum()), truth)
    score = matched_iou_score(device.put(LABELS), device.put(REFERENCES), ignore_label=3)
    assert score == pytest.approx(expected)


def test_majority_matching(device):
    labels, truth = LABELS[LABELS >= 0], REFERENCES[LABELS >= 0]
    mapping = np.array([np.bincount(truth[labels == i]).argmax() for i in range(5)])
    score = matched_iou_score(LABELS, REFERENCES, matching="majority")
    assert score == pytest.approx(compute_mean_iou(mapping[labels], truth))


def test_images_of_any_size_share_one_matching():
    assert matched_iou_score([[[0, 1]], [[1], [0]]], [[[0, 1]], [[0], [1]]]) == pytest.approx(1 / 3)
    expected = matched_iou_score(LABELS, REFERENCES)
    assert matched_iou_score(iter(LABELS), REFERENCES) == expected
    assert matched_iou_score(list(LABELS), list(REFERENCES * 10**12 - 7)) == expected


def test_an_unmatched_class_scores_zero():
    assert matched_iou_score([0, 0, 0, 0], [1, 1, 1, 9]) == 0.75 / 2


@pytest.mark.parametrize(
    ("labels", "references", "options", "message"),
    [
        (list(LABELS), list(REFERENCES[:2]), {}, "different lengths"),
        (LABELS[0], REFERENCES[0].T, {}, "same resolution"),
        ([0, -1], [5, 1], {"ignore_label": 5}, "No pixel can be scored"),
        ([0, 1], [0.0, 1.0], {}, "labels are integers"),
        ([0, 1], [0, 1], {"matching": "hungarian"}, "matching"),
    ],
)
def test_invalid_input_raises(labels, references, options, message):
    with pytest.raises(ValueError, match=message):
        matched_iou_score(labels, references, **options)
