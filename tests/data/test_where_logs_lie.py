"""Partitioned folders, Delta tables, object storage, and reading one period of them."""

import os
import threading
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import polars as pl
import pytest
from deltalake import DeltaTable

from longgame.core.errors import InputError
from longgame.data.read import read_log
from longgame.io.period import Period
from longgame.io.times import TimeStyle

START = int(datetime(2024, 3, 1, tzinfo=UTC).timestamp())
n, time = pl.int_range(240), pl.col("time")
LOG = pl.select(
    user=n % 7,
    item=n % 11,
    time=START + 3_600 * n,
    event_type=pl.when(n % 3 == 0).then(pl.lit("add to cart")).otherwise(pl.lit("view")),
)
moment = pl.from_epoch(time)
DATED = LOG.with_columns(date=moment.dt.date())
PERIOD = {"since": "2024-03-04T06:00", "until": date(2024, 3, 7)}
INSIDE = LOG[78:144]


def assert_same(log, frame):
    assert log.events.equals(read_log(frame).events)
    assert log.rows == frame.height


def test_a_partitions_column_is_read_and_other_days_are_not_opened(tmp_path):
    for (day, kind), part in DATED.partition_by("date", "event_type", as_dict=True).items():
        folder = tmp_path / f"date={day}" / f"event_type={kind.replace(' ', '%20')}"
        folder.mkdir(parents=True)
        part.drop("date", "event_type").write_parquet(folder / "0.parquet")
    assert_same(read_log(tmp_path), LOG)
    (tmp_path / "date=2024-03-01" / "event_type=view" / "0.parquet").write_bytes(b"PAR1")
    assert_same(read_log(tmp_path, **PERIOD), INSIDE)
    with pytest.raises(InputError, match="date=2024-03-01"):
        read_log(tmp_path)


@pytest.mark.parametrize(
    "written",
    [
        *(time, time * 1000, time * 10**9, time.cast(str), time.cast(pl.Int32)),
        *(moment, moment.cast(pl.Datetime("ns", "Asia/Tokyo")), moment.dt.strftime("%FT%TZ")),
        pl.when(n % 2 == 0).then(time * 1000).otherwise(time),
        moment.dt.strftime("%d %b %Y %T"),
    ],
)
def test_a_period_is_the_same_however_times_are_written(written):
    assert_same(read_log(LOG.with_columns(time=written), **PERIOD), INSIDE)
    assert_same(read_log(LOG.with_columns(time=written), since=PERIOD["since"]), LOG[78:])


@pytest.mark.parametrize("written", [time, moment, moment.cast(str)])
def test_the_period_reaches_the_scan(tmp_path, written):
    frame = LOG.with_columns(time=written)
    frame.write_parquet(tmp_path / "log.parquet")
    test = Period.of(*PERIOD.values(), TimeStyle()).scan_filter(frame["time"], TimeStyle())
    scan = pl.scan_parquet(tmp_path / "log.parquet").filter(test)
    assert "SELECTION" in scan.explain()
    assert INSIDE.height <= scan.collect().height <= 6 * 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "soon"}, "--since.*'soon'"),
        ({"since": "2024-03-02", "until": "2024-03-01"}, "must come before"),
        ({"since": "2025-01-01"}, "no events between"),
    ],
)
def test_a_bad_period_is_named(options, message):
    with pytest.raises(InputError, match=message):
        read_log(LOG, **options)


def write_delta(folder):
    """A table that still holds the files of a user who was deleted."""
    rows = pl.concat([DATED, DATED.with_columns(user=pl.lit(99, pl.Int64))])
    rows.write_delta(folder, delta_write_options={"partition_by": ["event_type"]})
    DeltaTable(folder).delete("user = 99")


def test_a_delta_table_is_read_through_its_log(tmp_path):
    write_delta(tmp_path / "events")
    assert_same(read_log(tmp_path / "events"), LOG)
    assert_same(read_log(tmp_path, **PERIOD), INSIDE)


class Bucket(BaseHTTPRequestHandler):
    """As much of S3 as reading needs, over the server's `folder`."""

    def do_GET(self):
        address = urlsplit(self.path)
        key = unquote(address.path).removeprefix("/logs").lstrip("/")
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        folder, status, headers = self.server.folder, 200, {}
        if "made-up-key" not in self.headers.get("Authorization", ""):
            status, body = 403, b""
        elif not key:
            body = self.listing(query.get("prefix", ""), query.get("start-after", "")).encode()
        elif not (folder / key).is_file():
            status, body = 404, b""
        else:
            self.server.fetched.add(key)
            body = (folder / key).read_bytes()
            if wanted := self.headers.get("Range"):
                first, last = wanted.removeprefix("bytes=").split("-")
                start = int(first) if first else max(len(body) - int(last), 0)
                end = min(int(last) + 1, len(body)) if first and last else len(body)
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
                status, body = 206, body[start:end]
        self.send_response(status)
        headers |= {"Content-Length": len(body), "ETag": '"1"'}
        for name, value in (headers | {"Last-Modified": self.date_time_string(START)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def listing(self, prefix, after):
        folder = self.server.folder
        files = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{files[key].stat().st_size}</Size>"
            "<LastModified>2024-03-01T00:00:00Z</LastModified></Contents>"
            for key in sorted(files)
            if key.startswith(prefix) and key > after
        )
        return f"<ListBucketResult>{entries}</ListBucketResult>"

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # clients open many connections at once


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The bucket `logs` on loopback. Its `options` leave a client nothing to look up elsewhere."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    with Server(("127.0.0.1", 0), Bucket) as server:
        server.folder, server.fetched = tmp_path, set()
        server.options = {
            "aws_endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "aws_access_key_id": "made-up-key",
            "aws_secret_access_key": "made-up-secret",
            "aws_region": "us-east-1",
            "aws_allow_http": "true",
        }
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_object_storage(bucket, cli):
    DATED.write_parquet(bucket.folder / "days", partition_by="date")
    (bucket.folder / "days" / "_SUCCESS").write_text("done")
    LOG.write_csv(bucket.folder / "log.csv", separator=";")
    write_delta(bucket.folder / "delta")

    assert_same(read_log("s3://logs/days", storage_options=bucket.options, **PERIOD), INSIDE)
    assert bucket.fetched and not any("2024-03-01" in key for key in bucket.fetched)
    for name in ("days/", "days/*/*.parquet", "log.csv", "delta"):
        assert_same(read_log(f"s3://logs/{name}", storage_options=bucket.options), LOG)
    flags = [f"--storage-option={key}={value}" for key, value in bucket.options.items()]
    assert "2024-03-05 to" in cli("inspect", "s3://logs/log.csv", "--since=2024-03-05", *flags).out


@pytest.mark.parametrize(("name", "key"), [("absent", "made-up-key"), ("log.csv", "wrong")])
def test_a_missing_object_or_a_wrong_key_is_named(bucket, name, key):
    LOG.write_csv(bucket.folder / "log.csv")
    with pytest.raises(InputError, match=f"s3://logs/{name}") as refusal:
        read_log(f"s3://logs/{name}", storage_options=bucket.options | {"aws_access_key_id": key})
    assert "made-up-secret" not in str(refusal.value)
