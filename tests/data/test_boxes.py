"""`gluon.contrib.data.vision`: the geometry of boxes, and the loaders."""

import random

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.contrib.data import vision
from mxnet.gluon.contrib.data.vision.transforms.bbox import utils
from PIL import Image

BOXES = np.array([[1, 2, 5, 4, 7], [3, 0, 9, 6, 8]])


def test_the_geometry_of_boxes():
    assert utils.bbox_crop(BOXES, (4, 1, 4, None)).tolist() == [[0, 1, 1, 3, 7], [0, 0, 4, 5, 8]]
    assert utils.bbox_crop(BOXES, (4, 1, 4, None), allow_outside_center=False).tolist() == [[0, 0, 4, 5, 8]]
    assert utils.bbox_flip(BOXES, (10, 8), flip_y=True).tolist() == [[1, 4, 5, 6, 7], [3, 2, 9, 8, 8]]
    assert utils.bbox_resize(BOXES[:1], (10, 8), (5, 16)).tolist() == [[0.5, 4, 2.5, 8, 7]]
    assert utils.bbox_translate(BOXES[:1], 1, -2).tolist() == [[2, 0, 6, 2, 7]]
    assert utils.bbox_iou(BOXES, np.array([[1, 2, 5, 4], [9, 0, 11, 1]])).tolist() == [[1, 0], [0.1, 0]]
    assert utils.bbox_xywh_to_xyxy([1, 2, 3, 0]) == (1, 2, 3, 2)
    assert utils.bbox_xyxy_to_xywh(BOXES[:, :4]).tolist() == [[1, 2, 5, 3], [3, 0, 7, 7]]
    assert utils.bbox_clip_xyxy(BOXES[:, :4] - 1, 6, 5).tolist() == [[0, 1, 4, 3], [2, 0, 5, 4]]
    assert BOXES[0].tolist() == [1, 2, 5, 4, 7]


def test_a_random_crop_meets_its_constraint_or_is_the_whole_picture():
    random.seed(0)
    box = np.array([[20, 10, 60, 50]])
    crops = {utils.bbox_random_crop_with_constraints(box, (100, 80), constraints=[(0.5, 0.7)])[1] for _ in range(30)}
    assert (0, 0, 100, 80) in crops and len(crops) > 5
    for left, top, width, height in crops - {(0, 0, 100, 80)}:
        shared = (min(left + width, 60) - max(left, 20)) * (min(top + height, 50) - max(top, 10))
        assert 0.5 <= shared / (1600 + width * height - shared) <= 0.7


@pytest.fixture
def folder(tmp_path):
    """Holds a black picture of 40 by 32, with a red box from (8, 8) to (24, 16)."""
    pixels = np.zeros((32, 40, 3), "uint8")
    pixels[8:16, 8:24, 0] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    return tmp_path


@pytest.mark.parametrize("numpy", [False, True])
def test_the_loader_crops_and_normalizes(folder, numpy):
    listed = [[label, "a.png"] for label in range(6)]
    options = {"path_root": folder, "imglist": listed, "part_index": 1, "num_parts": 2, "dtype": "int32"}
    with mx.np_shape(numpy), mx.util.np_array(numpy):
        [(pictures, labels)] = vision.ImageDataLoader(
            2, (3, 2, 8), last_batch="discard", mean=True, std=True, **options
        )
    assert isinstance(pictures, mx.np.ndarray) == isinstance(labels, mx.np.ndarray) == numpy
    assert (labels.tolist(), labels.dtype, pictures.shape) == ([[3], [4]], np.int32, (2, 3, 2, 8))
    np.testing.assert_allclose(pictures[0, 0, :, 0].asnumpy(), (np.array([1, 0]) - 0.485) / 0.229, rtol=1e-5)
    with pytest.raises(TypeError, match="rand_crop"):
        vision.ImageDataLoader(2, (3, 2, 8), aug_list=[], rand_crop=True, **options)


@pytest.mark.parametrize("numpy", [False, True])
def test_boxes_follow_their_pictures_through_the_loader(folder, numpy):
    random.seed(0)
    red = [3, 0.2, 0.25, 0.6, 0.5]
    listed = [[2, 5, *red * (1 + at % 2), "a.png"] for at in range(12)]
    changes = {"rand_crop": 1, "rand_pad": 0.5, "rand_mirror": True, "pad_val": 0, "brightness": 0.1, "inter_method": 0}
    with mx.np_shape(numpy), mx.util.np_array(numpy):
        [(pictures, labels)] = vision.ImageBboxDataLoader(
            12, (3, 90, 120), None, None, folder, imglist=listed, **changes
        )
    assert (labels.asnumpy()[::2, 1] == -1).all() and len(np.unique(labels.asnumpy()[:, 0], axis=0)) > 6
    for picture, (box, _) in zip(pictures.asnumpy(), labels.asnumpy(), strict=True):
        rows, columns = picture[0].nonzero()
        np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 3], atol=1.01)
    with pytest.raises(ValueError, match="not one for detection"):
        list(vision.ImageBboxDataLoader(1, (3, 8, 8), path_root=folder, imglist=[[2, 5, 0, 0, "a.png"]]))


@pytest.mark.parametrize("loader", [vision.ImageDataLoader, vision.ImageBboxDataLoader])
@pytest.mark.parametrize(
    "sources", [{}, {"path_imgrec": "a.rec", "path_imglist": "a.lst"}, {"path_imglist": "a.lst", "imglist": [[0, "a"]]}]
)
def test_a_loader_takes_one_source_of_pictures(loader, sources):
    with pytest.raises(ValueError, match=f"exactly one of .* but got {len(sources)}"):
        loader(2, (3, 8, 8), **sources)
