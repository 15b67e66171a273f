"""The manual's code runs and gives what it says, and its links lead somewhere."""

import glob
import inspect
import re
import shlex

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import obstore.store
import pytest
import skimage.data
from mlx_j2k._cli.main import main
from support import manual, scenes
from support.manual import PAGES, ROOT, blocks_of, text_of
from support.range_server import RangeServer

pytestmark = pytest.mark.filterwarnings(
    "ignore:::rasterio", "ignore:::rasterio.windows"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return manual.write_files(tmp_path_factory.mktemp("docs"))


@pytest.fixture
def run(folder, monkeypatch):
    """Runs a page, which starts with no names, and returns those that it leaves."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(obstore.store, "S3Store", obstore.store.S3Store)  # to restore

    def run(page):
        names = {}
        with RangeServer(folder) as server:
            for block in manual.program_of(page, server):
                if "mlx.data" in block:
                    pytest.importorskip("mlx.data")
                exec(compile(block, PAGES[page], "exec"), names)
        return names

    return run


def check_readme(names):
    assert names["images"].shape == (3, 224, 224, 3)
    assert names["volume"].shape == (8, 96, 96, 1)
    assert (names["crop"].shape, names["crop"].dtype) == ((64, 64, 12), mx.float32)


def check_pathology(names):
    assert list(map(len, names["corners"])) == [2, 1, 2]
    assert names["batch"]["image"].shape == (5, 224, 224, 3)
    assert names["remote"].downsamples == names["zipped"].downsamples == (1, 4, 16)


def check_radiology(names):
    assert names["volume"][:, 0, 0, 0].tolist() == list(range(0, 16, 2))
    tissue = np.array(names["windowed"][:, 0, 0, 0])
    assert np.allclose(tissue, (np.arange(0, 16, 2) + 160) / 400)
    image, mask = (np.array(names["batch"][key]) for key in ("image", "mask"))
    assert image.shape[1:] == mask.shape[1:] == (4, 32, 32, 1)
    assert np.unique(mask).tolist() == [0, 3]
    assert image[mask == 3].mean() < 0.05 < 0.35 < image[mask == 0].mean()
    assert np.array_equal(names["stored"].flat[:3], [24, 1064, 2024])


def check_earth_observation(names):
    red = scenes.truth("B04")
    assert np.array_equal(names["colour"][..., 0], red[101:165, 57:121])
    assert np.array_equal(names["around"][..., 3], red[54:86, 134:166])
    assert not names["has_data"][0, 0] and names["has_data"][-1, -1]
    assert names["batch"]["image"].shape == (4, 64, 64, 12)
    assert names["window"].dtype == mx.int32


def check_sources(names):
    stain = skimage.data.immunohistochemistry()
    assert np.array_equal(names["crop"], stain[:256, :256])
    assert [sample["label"] for sample in names["samples"]] == list(range(8))


def check_loader(names):
    assert mx.array_equal(names["images"], j2k.decode(names["paths"][4:]))


CHECKS = {
    "README.md": check_readme,
    "pathology.md": check_pathology,
    "radiology.md": check_radiology,
    "earth-observation.md": check_earth_observation,
    "sources.md": check_sources,
    "loader.md": check_loader,
}


@pytest.mark.parametrize("page", sorted({*CHECKS, *filter(blocks_of, PAGES)}))
def test_the_code_of_a_page(page, run):
    names = run(page)
    if page in CHECKS:
        CHECKS[page](names)


def test_the_first_example_needs_no_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks_of("README.md")[0], {})
    assert capsys.readouterr().out == "(2, 224, 224, 3)\n"


@pytest.mark.parametrize("library", ["OpenSlide", "pydicom", "rasterio", "glymur"])
def test_our_calls_match_those_of(library, folder, monkeypatch):
    """Every call in the table runs, and pixels are equal unless they are remapped."""
    monkeypatch.chdir(folder)
    opening, *sections = text_of("coming-from.md").split("\n## ")
    (section,) = (each for each in sections if each.startswith(library))
    names = {}
    for code in re.findall(r"```python\n(.*?)```", opening + section, re.DOTALL):
        exec(code, names)
    if library == "glymur" and not names["glymur"].lib.openjp2.OPENJP2:
        pytest.skip("glymur finds no OpenJPEG library.")
    compared = 0
    for theirs, ours in re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|", section, re.M):
        expected, result = eval(theirs, names), eval(ours, names)
        if ours.startswith("j2k.decode(") and not re.search("size=|display", ours):
            if library == "OpenSlide":
                expected = expected.convert("RGB")
            np.testing.assert_array_equal(
                np.array(result).squeeze(), np.squeeze(expected)
            )
            compared += 1
    assert compared >= 2


def test_the_commands(folder, monkeypatch):
    monkeypatch.chdir(folder)
    lines = "".join(blocks_of("cli.md", "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line]
    commands.remove(["doctor"])  # which is slow, and has tests of its own
    for words in commands:
        assert main([n for word in words for n in glob.glob(word) or [word]]) == 0


def without_code(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


def anchors_in(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", without_code(path.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", without_code(text_of(page))):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / (name or page)
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target), link


def test_the_readme_lists_every_page_and_example():
    for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]:
        assert f"]({path.relative_to(ROOT).as_posix()})" in text_of("README.md")


def test_the_reference_has_every_public_name():
    code = " ".join(re.findall(r"`([^`]+)`", without_code(text_of("api.md"))))
    names = set(j2k.__all__)
    for each in map(vars(j2k).get, j2k.__all__):
        if inspect.ismodule(each):
            names |= set(each.__all__)
    for kind in j2k.Decoder, j2k.Image, j2k.Result, j2k.Slide, j2k.sentinel2.Product:
        names |= {name for name in vars(kind) if not name.startswith("_")}
    for function in j2k.decode, j2k.Decoder:
        names |= set(inspect.signature(function).parameters)
    assert names - set(re.findall(r"\w+", code)) == set()
