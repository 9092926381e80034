import base64
from html.parser import HTMLParser

import numpy as np
import pandas as pd


def orders(count, seed):
    """A table with two rules, a relation between numbers, and a target."""
    rng = np.random.default_rng(seed)
    size, low = rng.normal(size=count), rng.integers(0, 100, count)
    plan = rng.choice(["free", "basic", "gold"], count)
    columns = {
        "size": size,
        "weight": size + 0.2 * rng.normal(size=count),
        "low": low,
        "high": low + rng.integers(0, 40, count),
        "plan": plan,
        "fee": np.where(plan == "free", np.nan, rng.uniform(5, 9, count).round(2)),
        "stays": np.where(size + 0.5 * rng.normal(size=count) > 0, "yes", "no"),
    }
    return pd.DataFrame(columns)


class Page(HTMLParser):
    """The tags, attributes, text and pictures of a written report."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.pictures = set(), set(), "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        if tag == "img":
            kind, content = dict(attributes)["src"].split(",")
            assert kind.startswith("data:image/")
            self.pictures.append(base64.b64decode(content))

    def handle_data(self, data):
        self.text += data
