"""Objects in stores, on servers that the tests start on 127.0.0.1."""

import os
import pickle
import signal
import threading
import time
import traceback
import zipfile

import mlx_j2k as j2k
import numpy as np
import pytest
from support import bands, containers, encoders, isolated, s3_server
from support.batches import crop
from support.range_server import FAULTS, RangeServer
from support.samples import assert_close

pytestmark = pytest.mark.skipif(
    not encoders.HAS_OPENJPEG_TOOLS, reason="needs opj_compress"
)
SIDE, REGION = 1320, (900, 950, 200, 200)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A folder, and the pixels of each file in it."""
    folder, pixels = tmp_path_factory.mktemp("scene"), {}
    for metres in bands.CODING:
        pixels[metres] = bands.write_band(folder / f"{metres}.jp2", metres, SIDE)
    for i, metres in enumerate(bands.METRES):
        os.link(folder / f"{metres}.jp2", folder / f"band{i}.jp2")
    bands.write_band(folder / "bare.jp2", 10, SIDE, tlm=False, plt=False)
    pixels["slide"] = containers.picture((960, 960, 3))
    containers.tiff(folder / "slide.tif", [pixels["slide"]], (240, 240), encoders.ht)
    with zipfile.ZipFile(folder / "scene.zip", "w") as archive:
        archive.write(folder / "10.jp2", "stored")
        archive.write(folder / "60.jp2", "deflated", zipfile.ZIP_DEFLATED)
        archive.write(folder / "slide.tif", "slide")
    return folder, pixels


@pytest.fixture
def server(scene):
    with RangeServer(scene[0], stall=0.2) as server:
        yield server


@pytest.fixture
def decoder():
    with j2k.Decoder("cpu") as decoder:
        yield decoder


def rounds_of_crops(decoder, server, scene, sources, seed=0):
    regions = sum(bands.regions(SIDE, 4, seed), [])
    server.reset()
    before = decoder.stats()
    result = decoder.submit(sources * 4, region=regions).wait()
    for image, metres, region in zip(
        result.images, bands.METRES * 4, regions, strict=True
    ):
        assert_close(image, crop(scene[1][metres], region), 0)
    after, served = decoder.stats(), server.stats()
    assert after["reads"] - before["reads"] == served["requests"]
    assert after["bytes_read"] - before["bytes_read"] == served["bytes"]
    return after["rounds"] - before["rounds"]


def test_crops_of_a_scene(decoder, server, scene):
    store = server.store()
    files = [j2k.File(f"band{i}.jp2", store=store) for i in range(12)]
    assert rounds_of_crops(decoder, server, scene, files) == 3
    server.reset()
    images = [j2k.open(file) for file in files]
    assert server.stats()["requests"] == 12
    assert images[1].shape == (SIDE, SIDE, 1) and images[1].levels == 4
    assert rounds_of_crops(decoder, server, scene, images) == 2
    assert rounds_of_crops(decoder, server, scene, images) == 1
    indexed = [j2k.File(f, index=i.index()) for f, i in zip(files, images, strict=True)]
    assert rounds_of_crops(decoder, server, scene, images, seed=1) == 1
    decoder.trim()
    for sources in images, pickle.loads(pickle.dumps(images)), indexed:
        assert rounds_of_crops(decoder, server, scene, sources, seed=2) == 1


def test_a_walk_goes_only_as_far_as_needed_and_is_kept(decoder, server, scene):
    image = j2k.open(j2k.File("bare.jp2", store=server.store()))
    for region, rounds in [
        ((9, 9, 50, 50), 2),
        ((1100, 1100, 9, 9), 4),
        ((9, 1100, 9, 9), 1),
    ]:
        before = decoder.stats()["rounds"]
        assert_close(
            decoder.decode(image, region=region), crop(scene[1][10], region), 0
        )
        assert decoder.stats()["rounds"] - before == rounds


def test_slide_patches_take_one_round(decoder, server, scene):
    image = j2k.tiff.Tiles(j2k.File("slide.tif", store=server.store())).image
    assert server.stats()["requests"] <= 3
    corners = np.random.default_rng(0).integers(700, size=(64, 2)).tolist()
    regions = [(y, x, 224, 224) for y, x in corners]
    got = decoder.decode([image] * 64, region=regions)
    assert_close(got, [crop(scene[1]["slide"], region) for region in regions], 0)
    assert decoder.stats()["rounds"] == 1
    assert decoder.stats()["bytes_read"] < (scene[0] / "slide.tif").stat().st_size


@pytest.mark.parametrize("connections", [3, 12])
def test_connections_limits_the_requests_in_flight(scene, connections):
    server = RangeServer(scene[0], latency=0.1, lockstep=True)
    with server, j2k.Decoder("cpu", connections=connections) as decoder:
        store = server.store()
        files = [j2k.File(f"band{i}.jp2", store=store) for i in range(12)]
        decoder.submit(files, region=(-9, -9, 1, 1)).wait()
        assert server.stats()["requests"] == 12
        assert connections / 2 < server.stats()["peak"] <= connections


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_exact_pixels_or_a_read_error(
    decoder, server, scene, fault, retries
):
    store, expected = server.store(retries=retries), crop(scene[1][10], REGION)
    for skip in range(2):  # in the round of the tiles' headers, and in the next
        server.reset()
        images = [j2k.open(j2k.File(f"band{i}.jp2", store=store)) for i in (1, 2)]
        server.inject(fault, skip=4 * skip, path="band1")
        result = decoder.submit(images, region=REGION).wait()
        assert fault in [entry["fault"] for entry in server.log]
        assert set(result.errors) <= {0}
        if result.errors:
            assert isinstance(result.errors[0], j2k.ReadError)
            assert fault not in ("stall", "no-etag", "weak-etag")
            assert not (retries and fault in ("503", "429", "drop"))
        for i in {0, 1} - set(result.errors):
            assert_close(result.images[i], expected, 0)
        assert_close(decoder.decode(images, region=REGION), [expected] * 2, 0)


def test_a_failed_range_spoils_only_the_crops_that_need_it(decoder, server, scene):
    image = j2k.open(j2k.File("bare.jp2", store=server.store()))
    image.index()
    regions = [(9, 9, 9, 9), (1200, 1200, 9, 9)]
    server.inject("403")
    result = decoder.submit([image] * 2, region=regions).wait()
    (bad,) = result.errors
    assert_close(result.images[1 - bad], crop(scene[1][10], regions[1 - bad]), 0)
    before = decoder.stats()["rounds"]
    decoder.decode([image] * 2, region=regions)
    assert decoder.stats()["rounds"] == before + 1


def test_an_object_that_is_replaced_in_an_epoch(tmp_path):
    old, new = (containers.picture((40, 48, 3), seed) for seed in (0, 1))
    for name in "ab":
        (tmp_path / name).write_bytes(bytes(encoders.ht(old)).ljust(9000, b"\0"))
        os.utime(tmp_path / name, (1, 1))
    with RangeServer(tmp_path) as server:
        files = [j2k.File(name, store=server.store()) for name in "ab"]
        images = [j2k.open(file) for file in files]
        batches = iter(j2k.Loader(images * 20, 2, errors="fill"))
        assert next(batches)["ok"].tolist() == [True, True]
        (tmp_path / "c").write_bytes(bytes(encoders.ht(new)).ljust(9000, b"\0"))
        (tmp_path / "c").replace(tmp_path / "a")
        for batch in batches:
            assert_close(batch["image"][1], old, 0)
            assert_close(batch["image"][0], old * batch["ok"][0].item(), 0)
        assert batch["ok"].tolist() == [False, True]
        assert_close(j2k.decode(files), [new, old], 0)


@pytest.mark.parametrize("fault", ["403", "drop", "ignore-range"])
def test_nothing_shows_a_signed_query(server, fault, caplog):
    file = j2k.File("", store=server.store("10.jp2?X-Amz-Signature=hush"))
    image = j2k.open(file)
    shown = [repr(file), repr(image), repr(image.index())]
    server.inject(fault, times=-1)
    for use in (
        j2k.open,
        j2k.decode,
        j2k.tiff.Tiles,
        j2k.dicom.Frames,
        j2k.archive.Members,
    ):
        with pytest.raises(j2k.ReadError, match="10.jp2") as caught:
            use(file)
        shown += traceback.format_exception(caught.value)
    assert "hush" not in "".join([*shown, caplog.text])


def test_a_refusal_is_shown_without_its_body_or_user():
    text = (
        "GET http://me:hush@127.0.0.1/a?sig=hush in 3ms - status code: 403 Forbidden: "
        "<AWSAccessKeyId>hush</AWSAccessKeyId>\n\nDebug source: hush"
    )
    expected = "GET http://127.0.0.1/a in 3ms - status code: 403 Forbidden"
    assert j2k._read.blobs.without_secrets(text) == expected


def stalled(folder):
    """The seconds from Ctrl-C to its exception. The server would take 60."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with RangeServer(folder, stall=60) as server:
        file, pressed = j2k.File("60.jp2", store=server.store()), []

        def press():
            while not server.log:
                time.sleep(0.01)
            pressed.append(time.monotonic())
            os.kill(os.getpid(), signal.SIGINT)

        server.inject("stall")
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt):
            j2k.decode(file)
        seconds = time.monotonic() - pressed[0]
        assert j2k.decode(file).shape == (SIDE // 6, SIDE // 6, 1)
    return seconds


def test_ctrl_c_ends_a_stalled_fetch(scene):
    assert isolated.run(stalled, str(scene[0]), timeout=50) < 10


def exit_while_fetching(url):
    from obstore.store import HTTPStore

    store = HTTPStore.from_url(url, client_options={"allow_http": True})
    files, started = (
        [j2k.File(f"band{i}.jp2", store=store) for i in range(12)],
        threading.Event(),
    )

    def fetch_for_ever():
        while True:
            j2k.prepare(files, region=(0, 0, 1, 1))
            started.set()

    threading.Thread(target=fetch_for_ever, daemon=True).start()
    return started.wait()


def test_exit_during_a_fetch_is_clean(server):
    assert isolated.run(exit_while_fetching, server.url())


@pytest.fixture
def s3(scene, tmp_path):
    if not s3_server.PROGRAM:
        pytest.skip("needs SeaweedFS's weed")
    with s3_server.s3_server(tmp_path) as make_store:
        for name in "10.jp2", "scene.zip":
            make_store().put(name, (scene[0] / name).read_bytes())
        yield make_store


def test_a_real_s3_server(decoder, scene, s3):
    store, pixels = s3(), scene[1]
    file = j2k.File("10.jp2", store=store)
    members = j2k.archive.Members(j2k.File("scene.zip", store=store))
    index = j2k.open(file).index()
    sources = [file, j2k.File("10.jp2", store=s3(), index=index), members["stored"]]
    (batch,) = j2k.Loader(pickle.loads(pickle.dumps(sources)), 3, region=REGION)
    assert_close(batch["image"], [crop(pixels[10], REGION)] * 3, 0)
    assert_close(decoder.decode(members["deflated"]), pixels[60], 0)
    assert_close(
        decoder.decode(j2k.tiff.Tiles(members["slide"]).image), pixels["slide"], 0
    )
    bad = [
        j2k.File("absent.jp2", store=store),
        j2k.File("10.jp2", store=s3("hush-wrong")),
    ]
    errors = decoder.submit(bad).wait().errors
    assert "404" in str(errors[0]) and "403" in str(errors[1])
    assert all(isinstance(error, j2k.ReadError) for error in errors.values())
    assert "hush" not in f"{errors} {index}"
