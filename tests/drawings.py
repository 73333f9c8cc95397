"""Stick figures and shapes on scenery, so that the pipelines can be trained with no data set."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

PEOPLE = np.array([[20, 30, 60, 126], [130, 100, 184, 230], [260, 0, 350, 216]])


@cache
def scenery():
    return [photo()[:240, :380] // 2 + 100 for photo in (data.grass, data.brick, data.gravel)]


def draw(image, box, rng):
    pen, size = ImageDraw.Draw(image), np.subtract(box[2:], box[:2])

    def at(*points):
        return (np.array(points) * size + box[:2]).ravel().tolist()

    pen.ellipse(at((0.32, 0), (0.68, 0.16)), fill=10)
    pen.rectangle(at((0.15, 0.17), (0.85, 0.55)), fill=int(rng.integers(60)))
    for hip, foot in [(0.33, rng.uniform(0.1, 0.3)), (0.67, rng.uniform(0.7, 0.9))]:
        pen.line(at((hip, 0.55), (foot, 1)), fill=20, width=int(size[0] / 4))


def windows(n, seed=0):
    rng, photos, out = np.random.default_rng(seed), scenery(), []
    for i, (top, left) in enumerate(rng.integers(100, size=(n, 2))):
        window = Image.fromarray(photos[i % 3][top : top + 128, left : left + 64].copy())
        draw(window, np.array([12, 16, 52, 112]) + rng.integers(-2, 3, 4), rng)
        out.append(np.asarray(window))
    return np.array(out)


def scene():
    image = Image.fromarray(scenery()[0].copy())
    for box in PEOPLE:
        draw(image, box, np.random.default_rng(0))
    return np.asarray(image)


def figure(height):
    """One window, enlarged until its figure is that tall."""
    return np.asarray(Image.fromarray(windows(1)[0]).resize((height * 2 // 3, height * 4 // 3)))


def shapes(n, seed=0):
    """Discs and squares, in turn, on faint scenery of varied size; their names; their boxes."""
    rng, pictures, boxes = np.random.default_rng(seed), [], []
    for i in range(n):
        size = rng.integers(150, 240, 2)
        image = Image.fromarray(scenery()[0][: size[1], : size[0]] // 3 + 120)
        corner = rng.integers(15, size - 90)
        boxes.append(np.r_[corner, corner + 75])
        pen = ImageDraw.Draw(image)
        (pen.rectangle if i % 2 else pen.ellipse)(boxes[-1].tolist(), fill=20)
        pictures.append(np.asarray(image))
    return pictures, ["disc", "square"] * (n // 2), np.array(boxes)
