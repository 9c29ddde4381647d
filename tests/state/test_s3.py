"""Large blobs, against a scripted S3 server that breaks off."""

import asyncio
import io
import os

import pytest

from crannog.store import s3
from tests.rigs.registry_servers import Reply, Server


@pytest.fixture
def blobs_on(monkeypatch):
    def make(server):
        for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.host}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
        return s3.S3Blobs("s3://bucket")

    return make


def test_a_download_goes_on_however_often_it_breaks_off(blobs_on):
    content, sink = os.urandom(16 << 20), io.BytesIO()

    def answer(request):
        start = int(request.headers.get("range", "bytes=0-")[6:].partition("-")[0])
        headers = {"etag": '"one"', "last-modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        headers["content-range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return Reply(206 if start else 200, content[start:], headers, cut_at=2 << 20)

    with Server(answer) as server:
        asyncio.run(blobs_on(server).get("key", sink))
    assert sink.getvalue() == content


def test_an_upload_fits_the_limit_on_parts_and_is_aborted_when_it_is_cancelled(blobs_on, monkeypatch):
    def answer(request):
        if request.command == "PUT" and cancel:
            cancel.pop()()
        return Reply(200, b"<Result><UploadId>id</UploadId><ETag>all</ETag></Result>", {"etag": "part"})

    async def put(*, cancelled):
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        cancel.extend([lambda: loop.call_soon_threadsafe(task.cancel)] * cancelled)
        await blobs_on(server).put("key", io.BytesIO(bytes(10_000)))

    cancel = []
    monkeypatch.setattr(s3, "_PART", 10)
    with Server(answer) as server:
        monkeypatch.setattr(s3, "_MAX_PARTS", 8)
        asyncio.run(put(cancelled=False))
        parts = [len(each.body) for each in server.asked_for("partNumber")]
        assert (len(parts), sum(parts)) == (8, 10_000)
        monkeypatch.setattr(s3, "_MAX_PARTS", 1000)
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(put(cancelled=True))
        assert [each.path for each in server.requests if each.command == "DELETE"] == [
            "/bucket/key?uploadId=id"
        ]
