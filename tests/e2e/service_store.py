"""Access to the store that tests/unit/service_store.c writes."""

import json
import os
from pathlib import Path
from typing import Any

from harness import BIN, Store, run_command

BILLING_ID = "3f2a9c1be07d4a55b6c8d9e0f1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4"
CART = "production-europe-west/shopping-cart-recommendation-engine/application-server"


def write_service_store(path: Path) -> Store:
    run_command(BIN / "test-service-store", path)
    return Store(path)


def run_report(store: Store, arguments: str, status: int = 0) -> Any:
    return store.run_report(*arguments.split(), env=dict(os.environ, TZ="UTC"), status=status)


def count_samples(store: Store, arguments: str) -> int:
    rows = json.loads(run_report(store, f"--format=json --by=comm {arguments}").stdout)["rows"]
    return sum(row["samples"] for row in rows)
