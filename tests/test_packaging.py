"""Each way to install the package works in a fresh environment. Needs PyPI."""

import os
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
MLX = "mlx" if sys.platform == "darwin" else "mlx[cpu]"
DECODE = """
import sys, numpy, mlx_j2k
assert mlx_j2k.__file__.startswith(sys.prefix), mlx_j2k.__file__
numpy.save("decoded.npy", mlx_j2k.decode(["0.jp2", "1.jp2"]))
"""


def run(*command, cwd=ROOT):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def fresh_python(folder, *requirements):
    venv.create(folder / "venv", symlinks=True, with_pip=True)
    python = folder / "venv/bin/python"
    run(python, "-m", "pip", "install", "--quiet", *requirements, cwd=folder)
    return python


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """`build` makes the sdist, and then the wheel from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    return folder


@pytest.fixture
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def git_url():
    """The last commit, without the changes since."""
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", ["sdist", "wheel", "git_url"])
def test_installs_and_decodes(source, request, tmp_path):
    imagecodecs = pytest.importorskip("imagecodecs")
    images = np.random.default_rng(0).integers(0, 256, (2, 40, 50, 3), np.uint8)
    for i, image in enumerate(images):
        (tmp_path / f"{i}.jp2").write_bytes(imagecodecs.jpeg2k_encode(image))

    python = fresh_python(tmp_path, MLX, request.getfixturevalue(source))
    run(python, "-c", DECODE, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "decoded.npy"), images)


def test_without_an_mlx_back_end_the_import_names_the_remedy(wheel, tmp_path, capfd):
    if sys.platform == "darwin":
        pytest.skip("MLX brings its own back end on a Mac.")
    python = fresh_python(tmp_path, wheel)
    with pytest.raises(subprocess.CalledProcessError):
        run(python, "-c", "import mlx_j2k", cwd=tmp_path)
    message = capfd.readouterr().err.rpartition("ImportError:")[2]
    assert "pip install" in message and "[cpu]" in message


def test_the_wheel_has_its_types_and_kernels(wheel):
    kernels = (ROOT / "csrc/gpu/kernels").iterdir()
    needed = ["py.typed", "_core.pyi", *(f"_source/kernels/{k.name}" for k in kernels)]
    with zipfile.ZipFile(wheel) as archive:
        assert {f"mlx_j2k/{name}" for name in needed} <= set(archive.namelist())


def test_the_sdist_has_nothing_built(sdist):
    with tarfile.open(sdist) as archive:
        paths = [Path(name) for name in archive.getnames()]
    assert not [
        p for p in paths if p.suffix == ".so" or {"build", ".venv"} & {*p.parts}
    ]


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_the_tests_pass_on_each_end_of_the_mlx_range(release, wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = dict(d.partition(">=")[::2] for d in project["dependencies"])["mlx"]
    mlx = f"{MLX}=={oldest}" if release == "oldest" else MLX
    python = fresh_python(tmp_path, mlx, f"{wheel}[test]")
    run(python, "-m", "pytest", "--quiet")
