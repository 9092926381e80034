"""A table with one rule of each kind."""

import numpy as np
import pandas as pd


def orders(count=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"low": rng.integers(0, 100, count)})
    frame["high"] = frame.low + rng.poisson(20, count) * rng.integers(0, 3, count)
    frame["a"] = rng.gamma(2, 10, count).round(2)
    frame["b"] = np.where(rng.random(count) < 0.2, np.nan, rng.gamma(2, 3, count).round(2))
    frame["total"] = (frame.a + frame.b.fillna(0)).round(2)
    frame["plan"] = rng.choice(["free", "pro", "max"], count)
    frame["fee"] = np.where(frame.plan == "free", np.nan, rng.integers(1, 40, count) * 5)
    frame["count"] = rng.integers(1, 9, count)
    frame["price"] = rng.lognormal(2, 0.5, count).round(2)
    frame["cost"] = (frame["count"] * frame.price).round(2)
    frame["start"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**6, size=count), "min")
    frame["minutes"] = rng.integers(1, 300, count)
    frame["end"] = frame.start + pd.to_timedelta(frame.minutes, "min")
    frame["day"] = frame.start.dt.day_name()
    frame["size"] = np.where(frame.a < 15, "small", "large")
    frame["town"] = rng.choice([*"ABCDEFGH"], count, p=[0.2, 0.2, 0.2, 0.1, 0.1, 0.1, 0.09, 0.01])
    frame["land no."] = frame.town.map(dict(zip("ABCDEFGH", [1, 1, 2, 2, 3, 3, 3, 4], strict=True)))
    return frame


def broken(frame):
    """The rules that some row breaks, checked without genfast."""
    lands = dict(zip("ABCDEFGH", [1, 1, 2, 2, 3, 3, 3, 4], strict=True))
    checks = {
        "order": frame.low <= frame.high,
        "sum": np.isclose(frame.total, frame.a + frame.b.fillna(0)),
        "empty": frame.fee.isna() == (frame.plan == "free"),
        "step": frame.fee.fillna(0) % 5 == 0,
        "product": np.isclose(frame.cost, frame["count"] * frame.price),
        "dates": frame.end - frame.start == pd.to_timedelta(frame.minutes, "min"),
        "calendar": frame.day == frame.start.dt.day_name(),
        "threshold": (frame["size"] == "small") == (frame.a < 15),
        "lookup": frame["land no."] == frame.town.map(lands),
    }
    return [name for name, holds in checks.items() if not holds.all()]
