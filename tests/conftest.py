import gc
import ipaddress
import os
import signal
import socket

import numpy as np
import pandas as pd
import pytest

import etl
import trainer
import transforms
from tests.support import SHARED, Run

pytest_plugins = ["tests.quicker_libraries", "tests.stores"]

# Left to themselves, Google's and Amazon's clients ask a cloud's metadata server for credentials.
# Google's reads this when it is imported, so this file must not import Beam.
os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
# Tracing makes millions of objects that stay, and each collection walks them.
gc.set_threshold(50_000, 20, 100)
# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a fixture run in one process, so that it is made once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("shop" if "shop" in item.fixturenames else item.path.stem))


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    """A client that looks up another machine fails the test, where it would retry for minutes unseen."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in (None, "", "localhost", socket.gethostname()):
            try:
                is_here = (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
            except ValueError:
                is_here = False
            if not is_here:
                pytest.fail(f"{host} was looked up")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared jobs and data are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """One table with every kind of feature and head, prepared once. `id` ties a record to its row."""
    folder, rows = tmp_path_factory.mktemp("shop"), 1500
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, rows))
    colour = rng.choice(["red", "green", "blue", ""], rows, p=[0.5, 0.3, 0.15, 0.05])
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "x": x,
            "Z value": np.where(rng.random(rows) < 0.1, np.nan, z),
            "colour": colour,
            "class": rng.integers(1, 4, rows),
            "items": ["|".join(rng.choice(list("abcde"), rng.integers(0, 4))) for _ in range(rows)],
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**8, rows), "s"),
            "up": 1000 + 50 * x,
            "down": np.where(rng.random(rows) < 0.5, np.nan, -3 * x),
            "big": np.where(rng.random(rows) < 0.3, "", np.where(x > 1, "yes", "no")),
            "shade": np.where(colour == "red", "warm", np.where(x > 0, "cool", "cold")),
            "tags": [
                ",".join(["p"] * (a > 0) + ["q"] * (c == "red")) or ","
                for a, c in zip(x.tolist(), colour.tolist(), strict=True)
            ],
            "pair_a": np.where(rng.random(rows) < 0.3, -1, 10 + x),
            "pair_b": np.where(rng.random(rows) < 0.3, -1, 200 - 5 * x),
        }
    )
    frame.to_csv(folder / "shop.csv", index=False)
    job = transforms.Job(
        source={"path": folder / "shop.csv"},
        features={
            "id": {"type": "number", "scale": "none"},
            "x": "number",
            "Z value": "number",
            "colour": "category",
            "class": "category",
            "class_size": {"type": "number", "from": "class"},
            "items": {"type": "category", "separator": "|"},
            "when": "datetime",
        },
        heads={
            "up": "regression",
            "down": {"type": "regression", "loss": "huber"},
            "is big?": {"type": "binary", "from": "big", "class_weight": "balanced", "metrics": ["Precision"]},
            "shade": {"type": "multiclass", "metrics": ["top_k_categorical_accuracy"]},
            "band": {"type": "multiclass", "from": "up", "bins": [980, 1020], "encoding": "one_hot"},
            "tags": "multilabel",
            "pair": {"type": "regression", "from": ["pair_a", "pair_b"], "missing": -1},
        },
        train={"epochs": 25},
    )
    return Run(folder / "out", etl.prepare(job, folder / "out"), frame)


@pytest.fixture(scope="session")
def shop_metrics(shop):
    """Trains the shop's model, once."""
    return trainer.train(shop.out)
