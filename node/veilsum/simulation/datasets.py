"""The data sets that have a name."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.errors import ServiceError
from veilsum.testnet.programs import cache_folder

SYSTEM_FOLDER = Path("/usr/share/datasets")
TABLES = ("digits", "breast-cancer", "wine", "iris", "diabetes")  # bundled with scikit-learn


@dataclass(frozen=True)
class _Download:
    url: str
    sha256: dict[str, str]


# MNIST is by LeCun, Cortes and Burges. Fashion-MNIST is by Xiao, Rasul and Vollgraf of Zalando Research.
IMAGES = {
    "fashion-mnist": _Download(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "mnist": _Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
}
NAMES = (*TABLES, *IMAGES)


@dataclass(frozen=True)
class Table:
    features: NDArray[np.float64]
    targets: NDArray[Any]
    columns: tuple[str, ...]


def load_table(name: str) -> Table:
    from sklearn import datasets  # slow to import

    options = {"scaled": False} if name == "diabetes" else {}
    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")(**options)
    return Table(bunch.data, bunch.target, tuple(map(str, bunch.feature_names)))


def load_images(name: str, part: str, progress: Callable[[str], None]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The pixels and labels of the part `train` or `t10k`."""

    def read(kind: str, header_bytes: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        path = _locate(name, f"{part}-{kind}-ubyte.gz", progress)
        try:
            return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes).reshape(shape)
        except (OSError, EOFError, ValueError) as error:
            raise ServiceError(f"{path} is damaged: {error}. Remove it, or install it again.") from error

    return read("images-idx3", 16, (-1, 1, 28, 28)), read("labels-idx1", 8, (-1,))


def _locate(name: str, file: str, progress: Callable[[str], None]) -> Path:
    if (installed := SYSTEM_FOLDER / name / file).exists():
        return installed
    import pooch  # slow to import

    source, folder = IMAGES[name], cache_folder() / "datasets" / name
    if not (folder / file).exists():
        progress(f"Downloading {file} of {name} (first use only)")
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(source.url + file, source.sha256[file], file, folder))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise ServiceError(
            f"Cannot download {source.url}{file} ({cause}). Check the network, or put the file in {folder}."
        ) from error
