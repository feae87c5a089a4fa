"""The paper's 20 data sets and the airfoil table: from a folder, or downloaded into a cache."""

import argparse
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_files

LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/"
UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
CACHE = Path.home() / ".cache" / "drjax"

CLASSIFICATION = {
    "hill": ["hill-valley/Hill_Valley_with_noise_Training.data", "hill-valley/Hill_Valley_with_noise_Testing.data"],
    "splice": ["binary/splice", "binary/splice.t"],
    "german": ["binary/german.numer"],
    "diabetes": ["binary/diabetes"],
    "ionosphere": ["binary/ionosphere_scale"],
    "cod-rna": ["binary/cod-rna"],
    "ijcnn": ["binary/ijcnn1.bz2"],
    "breast-cancer": ["binary/breast-cancer"],
    "fourclass": ["binary/fourclass"],
    "australian": ["binary/australian"],
    "sonar": ["binary/sonar_scale"],
    "spambase": ["spambase/spambase.data"],
}
REGRESSION = {
    "abalone": ["regression/abalone"],
    "mg": ["regression/mg_scale"],
    "eunite": ["regression/eunite2001"],
    "space": ["regression/space_ga"],
    "mpg": ["regression/mpg"],
    "bodyfat": ["regression/bodyfat_scale"],
    "cadata": ["regression/cadata"],
    "housing": ["regression/housing"],
}
NAMES = [*CLASSIFICATION, *REGRESSION]
_UCI_HEADER_ROWS = {"hill": 1, "spambase": 0}


@dataclass(frozen=True)
class Catalogue:
    """Where the data comes from: `folder` if it is given, else the two addresses, through `cache`."""

    folder: Path | None = None
    cache: Path = CACHE
    libsvm: str = LIBSVM
    uci: str = UCI

    def _download(self, address: str, path: str) -> Path:
        saved = self.cache / path
        if not saved.exists():
            saved.parent.mkdir(parents=True, exist_ok=True)
            partial = saved.with_name(f"{saved.name}.{os.getpid()}.part")
            try:
                urllib.request.urlretrieve(address + path, partial)
            except OSError as error:
                partial.unlink(missing_ok=True)
                raise OSError(
                    f"Can't download {address}{path} ({error}). Retry, or name a folder with --data."
                ) from error
            partial.replace(saved)
        return saved

    def _in_folder(self, folder: Path, name: str) -> Path:
        if not (folder / name).is_file():
            raise FileNotFoundError(f"{folder} has no {name}. Name a folder that does, or drop --data to download it.")
        return folder / name

    def load(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Columns and labels. Class labels are −1 and +1."""
        paths = (CLASSIFICATION | REGRESSION)[name]
        if self.folder is not None:
            x, y = _read_svmlight([self._in_folder(self.folder, f"{name}.svm.gz")])
        elif name in _UCI_HEADER_ROWS:
            files = [self._download(self.uci, path) for path in paths]
            table = np.concatenate([np.loadtxt(file, delimiter=",", skiprows=_UCI_HEADER_ROWS[name]) for file in files])
            x, y = table[:, :-1], table[:, -1]
        else:
            x, y = _read_svmlight([self._download(self.libsvm, path) for path in paths])
        return x, np.where(y == y.max(), 1.0, -1.0) if name in CLASSIFICATION else y

    def airfoil(self) -> tuple[np.ndarray, np.ndarray]:
        if self.folder is None:
            table = np.loadtxt(self._download(self.uci, "00291/airfoil_self_noise.dat"))
        else:
            table = np.loadtxt(self._in_folder(self.folder, "airfoil.tsv"))
        return table[:, :-1], table[:, -1]


def _read_svmlight(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    parts = load_svmlight_files(files, zero_based=False)
    return np.concatenate([x.toarray() for x in parts[::2]]), np.concatenate(parts[1::2])


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=lambda folder: Catalogue(Path(folder)),
        default=Catalogue(),
        help=f"a folder of <name>.svm.gz files and airfoil.tsv (default: download into {CACHE})",
    )
