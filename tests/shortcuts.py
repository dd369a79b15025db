"""What keeps the usual run of the tests short. `./submit.sh test --thorough` goes without."""

import re
from functools import cache

from py4j.java_gateway import JavaClass, JavaPackage, JVMView

from leakgauge.report import charts


def remember_java_names(patch):
    """py4j asks Java anew for every class and function, which makes a third of all its calls."""
    for kind in (JVMView, JavaPackage, JavaClass):
        patch.setattr(kind, "__getattr__", cache(kind.__getattr__))


def draw_like_charts_once(patch):
    """A chart that differs from an earlier one only in its numbers gets that one's image."""
    draw, images = charts.image_uri, {}

    def image_uri(chart):
        words = frozenset(re.findall(r"[^\W\d]+|[$<]", repr(chart)))
        if words not in images:
            images[words] = draw(chart)
        return images[words]

    patch.setattr(charts, "image_uri", image_uri)
