"""The index of hpcctl usage: that it follows the archive, and is safe where it lies."""

import os
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from harness import ALICE, BOB, User, host
from harness.usage import ADMINS, DAY_S, Usage
from harness.wait import until

ADMIN = User(59103, 59103, (ADMINS,))
MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "usage.md"


@pytest.fixture
def usage(rig):
    made = Usage(rig)
    made.job(1, length_s=360)
    made.job(20002, owner=BOB.uid, end_s=3 * DAY_S)
    made.archive.age()
    return made


def given(usage, *args, **options):
    rows = usage.rows("user", *args, **options)
    return {uid: row["cpu_given_hours"] for uid, row in rows.items()}


BOTH = {ALICE.uid: 0.4, BOB.uid: 4}


def own_index(usage, uid=None):
    (path,) = (usage.temporary / f"hpcd-usage-{os.geteuid() if uid is None else uid}").iterdir()
    return path


def change_index(usage, statement):
    with closing(sqlite3.connect(own_index(usage), isolation_level=None)) as database:
        database.execute(statement)


def test_only_what_has_changed_is_read(usage):
    assert given(usage) == BOTH
    change_index(usage, "UPDATE runs SET name = 'unread' WHERE job = '1'")
    usage.job(2)
    usage.job(30003, owner=BOB.uid)
    assert given(usage) == {ALICE.uid: 4.4, BOB.uid: 8}
    shutil.rmtree(usage.archive.folder("2", ALICE.uid))
    shutil.rmtree(usage.archive.folder("20002", BOB.uid).parent)
    assert given(usage) == BOTH
    assert usage.rows("job")["1"]["name"] == "unread"
    assert usage.rows("job", "--rebuild")["1"]["name"] is None
    shutil.rmtree(usage.archive.path / str(BOB.uid))
    assert given(usage) == {ALICE.uid: 0.4}


def test_a_part_that_is_edited_or_deleted_in_place_shows(usage):
    edited, deleted = usage.job(3, hosts=["n1", "n2"])
    whole = edited.read_bytes()
    usage.archive.age()
    assert given(usage)[ALICE.uid] == 8.4
    edited.write_bytes(b"damaged in place")
    assert (given(usage)[ALICE.uid], usage.json()["passed_over"]) == (4.4, 1)
    edited.write_bytes(whole)
    assert given(usage, "--user", ALICE.uid) == {ALICE.uid: 8.4}
    change_index(usage, "UPDATE runs SET name = 'unread'")
    assert usage.rows("job")["3"]["name"] == "unread"
    deleted.unlink()
    assert given(usage) == BOTH | {ALICE.uid: 4.4}


def test_it_is_rebuilt_when_it_cannot_serve(rig, usage):
    assert usage().err == ""
    index = own_index(usage)
    whole = index.read_bytes()
    for damaged in (b"x" * 5000, whole[:5000], whole[:8192] + b"\xff" * (len(whole) - 8192)):
        index.write_bytes(damaged)
        assert "rebuilding" in usage().err
        assert given(usage) == BOTH
    for change in ("UPDATE made_with SET settings = 'older'", "UPDATE days SET subtotal = 'x'"):
        change_index(usage, change)
        assert given(usage) == BOTH
    thresholds = rig.new_path("thresholds")
    thresholds.write_text("idle_cpus = off\n")
    assert "idle-cpus" in usage.json()["total"]["findings"]
    assert "idle-cpus" not in usage.json("--thresholds", thresholds)["total"]["findings"]


def test_another_file_is_not_replaced_by_mistake(rig, usage):
    path = rig.new_path("thesis")
    path.write_text("precious")
    assert "--rebuild" in usage("--index", path, status=1).err
    assert path.read_text() == "precious"
    assert given(usage, "--index", path, "--rebuild") == BOTH
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_runs_at_once_and_a_kill(rig, usage):
    for job in range(100, 300):
        usage.job(job, end_s=job * 3600)
    index = rig.new_path("index")
    victim = usage.spawn("--index", index)
    until(lambda: index.exists() and index.stat().st_size, "the index to be begun")
    victim.kill()
    for run in [
        usage.spawn("--index", index, "-f", "json", *more) for more in ([], [], ["--rebuild"])
    ]:
        assert (run.wait(), run.err) == (0, "")
        assert run.records[0]["total"]["cpu_given_hours"] == 804.4


def test_users_see_their_own_and_admins_all(usage):
    assert given(usage, user=ALICE) == {ALICE.uid: 0.4}
    said = " ".join(usage(user=ALICE).out.split())
    assert "You may not read the jobs of 1 other user. That takes the archive's admin" in said
    assert "may not read" in usage("--user", BOB.uid, user=ALICE, status=1).err
    assert given(usage, user=ADMIN) == BOTH
    index = own_index(usage, ADMIN.uid)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (index, index.parent)] == [0o600, 0o700]
    assert given(usage, user=User(ADMIN.uid, ADMIN.gid)) == {}
    usage.archive.path.chmod(0o711)
    assert given(usage, user=BOB) == {BOB.uid: 4}


def test_a_name_that_another_user_has_taken_is_not_used(usage):
    host.require("root")
    taken = usage.temporary / f"hpcd-usage-{ADMIN.uid}"
    taken.mkdir()
    taken.chmod(0o777)
    os.chown(taken, BOB.uid, BOB.gid)
    run = usage("-f", "json", user=ADMIN)
    assert "not a directory of yours alone" in run.err
    assert run.records[0]["total"]["jobs"] == 2
    assert "another user could" in usage("--index", taken / "index", user=ADMIN, status=1).err
    assert list(taken.iterdir()) == []

    (usage.temporary / "link").symlink_to("target")
    (usage.temporary / "index-journal").touch()
    (usage.temporary / "index-journal").chmod(0o666)
    for name in ("link", "index"):
        refused = usage("--index", usage.temporary / name, user=ADMIN, status=1)
        assert "no plain file of yours" in refused.err
    assert not (usage.temporary / "target").exists()
    assert given(usage, "--index", usage.temporary / "free", user=ADMIN) == BOTH


def test_the_manuals_query_and_columns(rig, usage):
    manual, index = MANUAL.read_text(), rig.new_path("index")
    usage.job(3, length_s=360, end_s=1000 * DAY_S)
    usage("--index", index)
    (query,) = re.findall(r"```sql\n(.*?)```", manual, re.S)
    with closing(sqlite3.connect(f"file:{index}?mode=ro", uri=True)) as database:
        assert database.execute(query).fetchall() == [(ALICE.uid, 1, 0.2)]
        for table in ("runs", "nodes", "programs"):
            (line,) = re.findall(rf"^\| `{table}` \| each.*", manual, re.M)
            columns = ", ".join(re.findall(r"`(\w+)`", line)[1:])
            sql = f"SELECT sum(cpu_given_hours), sum(energy_kwh), doubts, {columns} FROM {table}"
            assert database.execute(sql).fetchone()[:2] == (pytest.approx(4.8), None)
