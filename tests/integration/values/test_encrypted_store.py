import os
from unittest.mock import patch

import pytest
from obstore.exceptions import AlreadyExistsError
from obstore.store import S3Store

from catchflow import CatchflowError, StepError
from catchflow.storage.encryption import EncryptingStore, Keyring
from catchflow.storage.payloads import Codec, raw
from catchflow.storage.store import StoreUnavailableError, open_store

OLD, NEW = {b"a": b"a" * 32}, {b"a-longer-name": b"b" * 32}
PIECE = 64 * 1024


@pytest.fixture(params=["folder", "s3"])
def bare(request, tmp_path):
    if request.param == "folder":
        return open_store(str(tmp_path))
    settings = {"access_key_id": "a", "secret_access_key": "b", "region": "us-east-1"}
    url = request.getfixturevalue("s3")
    return S3Store("catchflow", endpoint=url, client_options={"allow_http": True}, **settings)


async def read(store, path):
    return bytes(await (await store.get_async(path)).bytes_async())


async def streamed(data):
    for at in range(0, len(data), 50_000):
        yield data[at : at + 50_000]


async def test_objects_in_the_clear_and_under_any_key_have_their_content_size_and_ranges(bare):
    store, wanted = EncryptingStore(bare, Keyring(NEW | OLD)), {}
    for size in (0, 1, PIECE - 1, PIECE, 5 * PIECE + 7):
        data = os.urandom(size)
        await bare.put_async(f"files/{size} clear", data)
        await EncryptingStore(bare, Keyring(OLD)).put_async(f"files/{size} old é", data)
        await store.put_async(f"files/{size} new", streamed(data))
        wanted |= {f"files/{size} {kind}": data for kind in ("clear", "old é", "new")}
    listed = {entry["path"]: entry["size"] async for page in store.list_async("files/") for entry in page}
    assert listed == {path: len(data) for path, data in wanted.items()}
    for path, data in wanted.items():
        assert (await read(store, path), (await store.get_async(path)).meta["size"]) == (data, len(data))
        for start, end in ((0, 1024), (5, PIECE + 9)) if data else ():
            assert await store.get_range_async(path, start=start, end=end) == data[start:end]
        if len(data) > 1:
            assert (data[-16:] in await read(bare, path)) == path.endswith("clear")


async def test_a_conditional_put_leaves_the_first_object(bare):
    store = EncryptingStore(bare, Keyring(NEW))
    await store.put_async("datasets/a/1", b"first", mode="create")
    with pytest.raises(AlreadyExistsError):
        await store.put_async("datasets/a/1", b"second", mode="create")
    assert await read(store, "datasets/a/1") == b"first"


async def test_a_payload_that_was_sealed_whole_still_opens(tmp_path):
    bare, data = open_store(str(tmp_path)), os.urandom(600_000)
    await bare.put_async("payloads/a", Keyring(OLD).seal(data, "payloads/a"))
    assert await read(EncryptingStore(bare, Keyring(NEW | OLD)), "payloads/a") == data


async def test_an_object_that_is_cut_moved_or_lacks_its_key_is_refused(tmp_path):
    bare = open_store(str(tmp_path))
    store = EncryptingStore(bare, Keyring(OLD))
    await store.put_async("files/a", bytes(2 * PIECE))
    sealed = await read(bare, "files/a")
    with pytest.raises(StepError, match="encrypted with the key 'a'"):
        await read(EncryptingStore(bare, Keyring({})), "files/a")
    without_last_piece = sealed[: -len(Keyring(OLD).seal(b""))]
    for path, data in (("files/b", sealed), ("files/a", sealed[:-1]), ("files/a", without_last_piece)):
        await bare.put_async(path, data)
        with pytest.raises(StepError, match="damaged"):
            await read(store, path)


async def test_a_bucket_keeps_the_settings_of_the_environment_beside_its_timeouts(s3):
    settings = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_ALLOW_HTTP": "true"}
    with patch.dict(os.environ, settings, AWS_ENDPOINT_URL=s3):
        await (store := open_store("s3://catchflow")).put_async("a", b"data")
        assert await read(store, "a") == b"data"
        # obstore reads these names, or it would not mind their values.
        for name in ("AWS_TIMEOUT", "AWS_READ_TIMEOUT"):
            with patch.dict(os.environ, {name: "soon"}), pytest.raises(CatchflowError, match="soon"):
                open_store("s3://catchflow")


async def test_a_store_whose_folder_is_away_has_not_lost_its_payloads(tmp_path):
    codec = Codec(
        EncryptingStore(open_store(str(tmp_path / "store")), Keyring({})), "payloads/a", Keyring({})
    )
    stored = await codec.encode([raw("x" * 100_000).payload])
    (tmp_path / "store").rename(tmp_path / "away")
    with pytest.raises(StoreUnavailableError):
        await codec.decode(stored)
