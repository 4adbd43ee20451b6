"""A store on a disk that is read-only or full. Each disk is a real mount, private to one process."""

import json
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import playhead

from support.project import PLAYHEAD
from support.shared import ROOT
from support.spooling import exchange, spool

pytestmark = [pytest.mark.embedded, pytest.mark.slow]

SAMPLE = ROOT / "tests/samples/0.1.0"


@pytest.fixture(autouse=True)
def can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", "."]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True, check=False).returncode:
        pytest.skip("needs Linux's mount namespaces")


def in_namespace(script):
    """Run a shell script in which `playhead` is the command. Permissions would not stop root, so it mounts."""
    Path("tmp").mkdir(exist_ok=True)
    script = f'playhead() {{ {shlex.join(PLAYHEAD)} "$@"; }}\n{script}'
    options = {"env": os.environ | {"TMPDIR": str(Path("tmp").absolute())}, "capture_output": True, "text": True}
    done = subprocess.run(["unshare", "-rm", "sh", "-ec", script], check=False, **options)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


def lines(name):
    return [json.loads(line) for line in Path(name).read_text("utf-8").splitlines()]


def indexed(project):
    spool(exchange("parcel"), exchange())
    project.ls()
    return ".playhead", 2


def with_a_spool(project):
    indexed(project)
    spool(exchange())
    return ".playhead", 3


def never_indexed(project):
    spool(exchange("parcel"))
    return ".playhead", 1


def copied_with_its_log(project):
    with playhead.open_store() as store:
        spool(exchange("parcel"))
        store.catch_up()
        shutil.copytree(".playhead", "backup", ignore=shutil.ignore_patterns("*-shm"))
    assert Path("backup/index.sqlite-wal").stat().st_size
    project.configure('[store]\npath = "backup"\n')
    return "backup", 1


def of_the_first_release(project):
    shutil.copytree(SAMPLE, project.path, dirs_exist_ok=True)
    return "store", 6


@pytest.mark.parametrize("make", [indexed, with_a_spool, never_indexed, copied_with_its_log, of_the_first_release])
def test_a_read_only_store_is_listed_verified_and_exported_but_not_changed(project, make):
    folder, count = make(project)
    in_namespace(f"""
        mount --bind -o ro {folder} {folder}
        playhead ls --json >all; playhead ls parcel --json >found
        playhead verify; playhead export --to out.jsonl
        playhead tag last golden 2>refused || test $? = 2
    """)
    assert len(lines("all")) == count
    assert [line["record"]["kind"] for line in lines("out.jsonl")].count("call") == count
    assert lines("found")
    assert "read-only" in Path("refused").read_text("utf-8")
    assert list(Path("tmp").iterdir()) == []


def test_verify_names_the_calls_that_a_read_only_store_lacks(project):
    indexed(project)
    lost = spool(exchange())
    shutil.rmtree(".playhead/spool")
    in_namespace("mount --bind -o ro .playhead .playhead; playhead verify --json >verified || test $? = 1")
    assert json.loads(Path("verified").read_bytes())["lost"] == lost


def test_prune_frees_a_full_disk(project):
    project.configure('[[retention]]\nwhere = "outcome:ok"\nafter = "0s"\n')
    text = random.Random(0).randbytes
    kept = spool(*[exchange(text(4000).hex(" ", 4), status=500) for _ in range(100)])
    spool(*[exchange(text(4000).hex(" ", 4)) for _ in range(400)])
    Path(".playhead").rename("recorded")
    kept += spool(exchange(status=500))
    Path(".playhead").rename("waiting")
    Path(".playhead").mkdir()
    in_namespace("""
        mount -t tmpfs -o size=30m tmpfs .playhead; cp -r recorded/. .playhead; playhead ls
        cp -r waiting/. .playhead; cat /dev/zero >.playhead/filler || true
        playhead prune --json >pruned; playhead verify; playhead ls --limit 1000 --json >left
    """)
    done = json.loads(Path("pruned").read_bytes())
    assert done["removed"] == 400
    assert done["bytes_after"] < done["bytes_before"] * 0.8
    assert {each["id"] for each in lines("left")} == set(kept)
