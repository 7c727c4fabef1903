"""What a released ledger holds is found again by these digests and names. If one changes, an old write looks new."""

import contextlib
import dataclasses
import json
import sqlite3

import pytest

from tests.formats import identities
from tests.formats.shop import FOLDER
from toolsdk._ledger.backfill import _LOOP_COUNTERS
from toolsdk._ledger.records import EffectRecord, ItemRecord, RunRecord
from toolsdk._ledger.stored import dump_record, load_record

GOLDEN = json.loads((FOLDER / "identities.json").read_text())


@pytest.fixture(scope="module")
def stored():
    return identities.stored()


@pytest.mark.parametrize("name", GOLDEN["effects"])
def test_an_effect_is_filed_as_it_was(stored, name):
    assert stored["effects"][name] == GOLDEN["effects"][name]


def test_a_run_remembers_under_the_same_names(stored):
    assert set(stored["memos"]) >= set(GOLDEN["memos"])


def test_a_service_gets_the_same_idempotency_keys(stored):
    assert stored["idempotency keys"] == GOLDEN["idempotency keys"]


@pytest.mark.parametrize(("table", "record"), [("runs", RunRecord), ("effects", EffectRecord), ("inbox", ItemRecord)])
def test_a_record_keeps_its_stored_fields_and_gives_new_ones_a_default(table, record):
    with contextlib.closing(sqlite3.connect(f"file:{FOLDER / 'format-1.db'}?immutable=1", uri=True)) as old:
        (released,) = old.execute(f"SELECT data FROM toolsdk_{table}").fetchone()
    kept = {name: value for name, value in json.loads(released).items() if name not in _LOOP_COUNTERS}
    written = json.loads(dump_record(load_record(record, json.dumps(kept))))
    assert kept.items() <= written.items()
    assert len(written) == len(dataclasses.fields(record))
