"""Replacing the key loses nothing, and leaves the old key with no power over what comes after."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cryptography.fernet import InvalidToken
from securesystemslib.dsse import Envelope
from securesystemslib.signer import Key
from sqlalchemy import insert, select, update

from support import fork_server
from support.cli import Shell
from support.mock_api import MockApi, as_json
from support.mounted import Remote
from support.plans import approve, connect
from support.server import eventually, ok, refused
from toolcell.audit.backup import back_up, restore
from toolcell.audit.retention import Retention
from toolcell.audit.rotation import rotate_key
from toolcell.audit.signing import Signer
from toolcell.audit.verify import CHECKPOINT_TYPE, Audit, heads_of
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.errors import SetupError
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys, PassphraseChanged, store_ring
from toolcell.store.liveness import Liveness
from toolcell.store.tables import connections, entries

# The second write holds the answer to the first, so it needs a second approval.
TWO_ROUNDS = """
import uuid
first = post(id=str(uuid.uuid4()), tags=[*{f"tag{n}" for n in range(20)}]).json()
post(id=str(uuid.uuid4()), after=first.get("reply"))
"""


@pytest.fixture
def database(tmp_path, database_url):
    with closing(Database(tmp_path / "data", database_url)) as opened:
        yield opened


def store_secret(connection, keys, name):
    sealed = keys.seal_for_row(connection, name.encode())
    row = {"workspace": "w", "name": name, "definition": {}, "updated_at": 0}
    connection.execute(insert(connections), row | {"sealed_credential": sealed})


def stored_secrets(database):
    keys = Keys(database)
    with database.read() as connection:
        sealed = connection.scalars(select(connections.c.sealed_credential)).all()
    return sorted(keys.unseal(bytes(each)).decode() for each in sealed)


def add_entry(database):
    with RecordWriter(database).transaction() as transaction:
        transaction.add(Entry("upload", "w", "agent:a", result=b"1"))


def test_running_replicas_carry_on_with_all_that_was_open(start_server, database_url, tmp_path):
    one = start_server(database=database_url)
    other = start_server(database=database_url, data=one.data)
    admin, agent = one.user("admin"), one.user("agent", "analyst")
    remote = Remote(tmp_path / "remote")
    remote.mount(admin)
    with MockApi() as api:
        code = connect(api, admin) + TWO_ROUNDS
        approve(admin, agent.run(code, key="half sent"))
        half_sent, pending = agent.run(code, key="half sent"), agent.run(code, key="pending")
        assert len(api.writes) == 1
        checkpoint = ok(admin.post("/admin/audit/checkpoint"))["checkpoint"]
        exported = f"/admin/attestations/{admin.upload('a', b'a')['id']}"
        before, old_secret = ok(admin.get(exported)), ok(admin.get("/admin/webhook"))

        for _ in range(2):
            done = Shell(tmp_path).json("key", "rotate", *one.options)
        assert done["resealed"] == 2 and not done["new_passphrase"]

        after = ok(admin.get(exported))
        assert after["public_key"] == done["public_key"] != before["public_key"]
        assert ok(admin.get("/admin/webhook")) != old_secret
        approve(admin, half_sent)
        ok(other.user("agent", "analyst").run(code, key="half sent"))
        one.kill()
        one.start()  # so that its cells take their hash seed from the new key
        shown = approve(admin, pending)["steps"][0]["outgoing"]["body"]
        approve(admin, agent.run(code, key="pending"))
        ok(agent.run(code, key="pending"))
    ids = [json.loads(each.body)["id"] for each in api.writes]
    assert len(set(ids)) == len(ids) == 4 and ids[2] in str(shown)
    ok(admin.call("crm_look"))
    assert ok(admin.post("/admin/audit/verify", json={"checkpoints": [checkpoint]}))["ok"]
    retired = after["retired_keys"][0]["public_key"]
    key = Key.from_dict(retired.pop("keyid"), retired)
    Envelope.from_dict(before["envelopes"][0]).verify([key], 1)
    assert done["public_key"]["keyid"] in admin.get("/admin/record?kind=rotate_key").text


def test_the_old_key_opens_and_signs_nothing_new(database):
    keys = Keys(database)
    old = keys.ring
    with database.write() as connection:
        store_secret(connection, keys, "before")
    add_entry(database)
    kept = Audit(database, keys).checkpoint()
    rotate_key(database)
    with database.write() as connection:
        store_secret(connection, keys, "after")  # by a process that has not noticed yet
        sealed = connection.scalars(select(connections.c.sealed_credential)).all()
        forged = Signer(old).sign(CHECKPOINT_TYPE, {"at": 0, "heads": heads_of(connection)})
    assert stored_secrets(database) == ["after", "before"]
    for each in sealed:
        with pytest.raises(InvalidToken):
            old.sealer.decrypt(bytes(each))
    with pytest.raises(InvalidToken):
        Keys(database).unseal(old.sealer.encrypt(b"planted"))
    audit = Audit(database, keys)
    assert audit.verify([kept, audit.checkpoint()]).ok
    [problem] = audit.verify([forged]).problems
    assert "retired" in problem


def test_only_what_retention_dropped_before_the_rotation_is_excused(database):
    keys, record = Keys(database), RecordWriter(database)
    old = keys.ring
    add_entry(database)
    blobs = BlobWriter(database, Liveness(database), record.quotas)
    Retention(record, keys, blobs, days=1).drop_before(cutoff := now_ms() + 1)
    for _ in range(2):
        rotate_key(database)
    assert Audit(database, keys).verify().ok
    add_entry(database)
    cutoff += 60_000
    excuse = {"before": cutoff, "seal": old.derive(f"retention before {cutoff}").hex()}
    with record.transaction() as transaction:
        transaction.connection.execute(update(entries).values(result=None))
        transaction.add(Entry("retention", "", "retention", excuse))
    assert "not by retention" in Audit(database, keys).verify().problems[0]


def test_no_secret_is_lost_to_a_rotation_that_runs_beside_it(database, database_url):
    def replica(name):
        with closing(Database(database.data_dir, database_url)) as own:
            keys, made = Keys(own), []
            while not rotating.done():
                with own.write() as connection:
                    store_secret(connection, keys, f"{name}{len(made)}")
                    made.append(f"{name}{len(made)}")
                time.sleep(0.005)  # SQLite's lock is not fair
            return made

    Keys(database)
    with ThreadPoolExecutor() as pool:
        rotating = pool.submit(lambda: [rotate_key(database) for _ in range(3)])
        made = [name for each in pool.map(replica, "ab") for name in each]
    assert rotating.result()[-1].resealed and stored_secrets(database) == sorted(made)


def test_a_rotation_that_is_killed_changes_nothing(database, database_url):
    keys = Keys(database)
    with database.write() as connection:
        store_secret(connection, keys, "kept")
    script = (
        "import os, sys; from toolcell.audit import rotation; from toolcell.cli import main\n"
        "rotation.invalidate = lambda _: os.kill(os.getpid(), 9)\n"  # all is written by then
        "main()"
    )
    where = ["--data", database.data_dir, *(["--database", database_url] if database_url else [])]
    assert fork_server.run([sys.executable, "-c", script, "key", "rotate", *where]).returncode == -9
    assert Keys(database).ring == keys.ring and stored_secrets(database) == ["kept"]
    assert rotate_key(database).resealed == 1


def test_a_damaged_secret_is_named_and_nothing_changes(database):
    keys = Keys(database)
    with database.write() as connection:
        store_secret(connection, keys, "crm")
        connection.execute(update(connections).values(sealed_credential=b"junk"))
    with pytest.raises(SetupError, match="w/crm in connections"):
        rotate_key(database)
    assert Keys(database).ring == keys.ring


def test_a_new_passphrase_shuts_out_the_old_but_not_its_backups(database, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLCELL_SECRET_KEY", "old")
    unprepared = Keys(database)
    with database.write() as connection:
        store_secret(connection, unprepared, "kept")
    back_up(database, tmp_path / "old.backup")
    prepared = Keys(database, ["old", "new"])
    assert rotate_key(database, "new").new_passphrase
    back_up(database, tmp_path / "new.backup")
    with pytest.raises(SetupError, match="another passphrase"):
        Keys(database)
    with pytest.raises(PassphraseChanged), database.write() as connection:
        store_secret(connection, unprepared, "lost")
    with database.write() as connection:
        store_secret(connection, prepared, "more")
    for passphrase in ("old", "new"):
        monkeypatch.setenv("TOOLCELL_SECRET_KEY", passphrase)
        restore(tmp_path / f"{passphrase}.backup", tmp_path / passphrase, None)
        with closing(Database(tmp_path / passphrase)) as restored:
            assert stored_secrets(restored) == ["kept"]
    assert stored_secrets(database) == ["kept", "more"]


def test_a_running_process_takes_no_key_that_is_not_sealed(database):
    keys = Keys(database)
    with pytest.raises(PassphraseChanged), database.write() as connection:
        store_ring(connection, keys.ring, "")
        keys.reload(connection)


def test_a_replica_without_the_new_passphrase_stands_by_and_its_plan_goes_on(
    start_server, tmp_path
):
    server = start_server()
    admin, agent = server.user("admin"), server.user("agent", "analyst")

    def rotate_after_the_first_write(seen):
        if len(api.writes) == 1:
            Shell(tmp_path, TOOLCELL_NEW_SECRET_KEY="new").run("key", "rotate", *server.options)
            eventually(lambda: admin.get("/readyz").status_code == 503)
        return as_json(200, {})

    with MockApi() as api:
        code = connect(api, admin) + "for n in range(3): post(n=n)"
        api.routes["/v1/notes"] = rotate_after_the_first_write
        approve(admin, agent.run(code, key="k"))
        reply = ok(agent.run(code, key="k"))
        assert "passphrase" in refused(agent.get("/tools"), "store_unavailable")["message"]
        restarted = start_server(data=server.data, env=os.environ | {"TOOLCELL_SECRET_KEY": "new"})
        assert ok(restarted.user("agent", "analyst").run(code, key="k")) == reply
    assert [json.loads(each.body)["n"] for each in api.writes] == [0, 1, 2]
