import csv
from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from wellposed.cli import main


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def sales():
    """A header and rows of text, in which price is a smooth function of the rest."""
    rng = np.random.default_rng(0)
    rows = [["order_id", "floor_area", "tilt", "city", "sold", "note", "price"]]
    for n in range(200):
        area, tilt, city = rng.uniform(500, 3000), rng.normal(), rng.integers(3)
        day = date(2023, 1, 1) + timedelta(int(rng.integers(700)))
        price = 100 * area + 20_000 * tilt + 50_000 * city + rng.normal(0, 500)
        note = f"seen by the buyer on visit {n}"
        city_name = ["Köln", "New York", "Oslo"][city]
        rows.append([str(7000 + n), f"{area:.1f}", f"{tilt:.3f}", city_name, str(day), note, f"{price:.2f}"])
    return rows


@pytest.fixture(scope="session")
def write():
    def write(path, rows, **dialect):
        with open(path, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
        return str(path)

    return write


@pytest.fixture
def run(capfd):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert ended.value.code == status, err
        return SimpleNamespace(out=out, err=err, rows=list(csv.reader(out.splitlines())))

    return run
