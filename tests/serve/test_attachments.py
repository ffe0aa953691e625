"""Files and imported history, by HTTP and A2A."""

import base64

import pytest
from a2a import types

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel
from tests.serve.serving import serving
from tests.serve.test_a2a import connect, output, send

PHOTO = b"\x89PNG\r\n\x1a\n<script>alert(1)</script>"


def upload(data=PHOTO, media_type="image/png"):
    return {"media_type": media_type, "data": base64.b64encode(data).decode()}


def describe(request):
    return " | ".join(f"{m.text}{[f.media_type for f in m.files] or ''}" for m in request.messages)


@pytest.fixture
async def served():
    team = qd.Agent("clerk", "Help.", model=ScriptedModel({"clerk": describe}))
    async with serving(team=team) as server:
        yield server


async def test_a_photo_reaches_the_model_stays_out_of_streams_and_comes_back_as_a_download(served):
    shop = served["shop"]
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    run = await shop.run("It broke", files=[upload()], history=history)
    assert run["output"] == "Hi | Hello | It broke['image/png']"
    frames = [frame async for frame in shop.events(run["run_id"])]
    [file] = frames[0]["data"]["data"]["files"]
    assert file.keys() == {"digest", "media_type", "size"}
    path, query = f"/api/files/{file['digest']}", {"run_id": run["run_id"]}
    got = await served["maria"].get(path, params=query)
    assert (got.content, got.headers["X-Content-Type-Options"]) == (PHOTO, "nosniff")
    assert got.headers["Content-Disposition"].startswith("attachment;")
    theirs = {"run_id": await served["other shop"].submit("Hi")}
    for each in (query, theirs):
        assert (await served["other shop"].get(path, params=each)).status_code == 404


async def test_a_message_that_is_only_a_file_can_be_resent_but_not_with_another(served):
    run_id, codes = (await served["shop"].run("Hi"))["run_id"], []
    for data in (PHOTO, PHOTO, PHOTO + b"!"):
        body, key = {"input": "", "files": [upload(data)]}, {"Idempotency-Key": "1"}
        sent = await served["shop"].post(f"/api/runs/{run_id}/messages", json=body, headers=key)
        codes.append(sent.status_code)
    assert codes == [202, 200, 409]
    assert (await served["shop"].settled(run_id))["output"].endswith("['image/png']")


async def test_a_bad_file_or_history_is_refused_and_nothing_is_stored(served):
    for body, cause in (
        ({"files": [upload(b"<svg/>", "image/svg+xml")]}, "Convert it"),
        ({"files": [upload(b"<html>")]}, "does not begin as one does"),
        ({"files": [{"media_type": "image/png", "data": "a"}]}, "Base64"),
        ({"history": [{"role": "pirate"}]}, "In history"),
    ):
        refused = await served["shop"].post("/api/runs", json={"input": "Hi", **body})
        assert refused.status_code == 422 and cause in refused.text
    assert not await served.runtime.runs()


async def test_an_a2a_message_may_hold_a_photo(served):
    task = await send(await connect(served), types.Part(raw=PHOTO, media_type="image/png"))
    assert output(task) == "['image/png']"
