"""A real S3 server on loopback: seaweedfs, from conda-forge."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
import s3fs

import analyze
from analyze import RanklensError
from dumper.writing.storage import FsspecStorage
from tests.analyze.helpers import assert_same_statistics, python, write

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="seaweedfs is not on PATH")

KEY, SECRET = "dummy", "dummy-secret"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    home = tmp_path_factory.mktemp("weed")
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (home / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{s}.port{g}" for s in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=40"),
        *(f"-dir={home}", "-s3.config=s3.json", "-filer.localSocket=f", "-s3.localSocket=s"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with open(home / "log", "w") as log:
        server = subprocess.Popen(command, cwd=home, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 90
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                    break
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{ports['s3.port']}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def options(endpoint, monkeypatch, tmp_path):
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    return {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}


def test_a_run_is_written_resumed_and_read_by_url(options, tmp_path, cache):
    bucket = s3fs.S3FileSystem(use_listings_cache=False, **options)
    bucket.mkdir("runs")
    url, local = "s3://runs/a/dumps", tmp_path / "dumps"
    for steps, seed in ((range(1, 13), 0), (range(11, 15), 1)):
        write(url, steps, seed=seed, storage_options=options)
        write(local, steps, seed=seed)
        remote = analyze.load(url, storage_options=options)
        assert remote.tokens.collect().equals(analyze.load(local).tokens.collect())
        assert_same_statistics(analyze.statistics(remote), analyze.statistics(analyze.load(local)))
        assert remote.damaged == ()
    assert len(remote.attempts) == 2
    assert not any(SECRET.encode() in entry.read_bytes() for entry in cache.rglob("*.zip"))

    first = sorted(bucket.glob("runs/a/dumps/*/*/records-*"))[0]
    bucket.pipe_file(first, bucket.cat_file(first)[:500])
    result = python("-m", "analyze", "report", url, "-o", tmp_path / "report.json")
    assert result.returncode == 0, result.stderr
    assert f"{first}: it is truncated" in result.stderr


def test_of_two_jobs_that_both_see_no_folder_one_gets_it(options, monkeypatch):
    s3fs.S3FileSystem(**options).mkdir("sweep")
    monkeypatch.setattr(FsspecStorage, "list", lambda self, folder="": [])
    jobs = [FsspecStorage("s3://sweep/dumps", options) for _ in range(2)]
    assert [job.claim("run-001/attempt001-process000") for job in jobs] == [True, False]


def test_a_wrong_url_or_key_is_a_clear_error(options):
    with pytest.raises(RanklensError, match="no dump at s3://absent/dumps"):
        analyze.load("s3://absent/dumps", storage_options=options)
    with pytest.raises(RanklensError, match="cannot read s3://runs/a"):
        analyze.load("s3://runs/a", storage_options=options | {"secret": "wrong"})
