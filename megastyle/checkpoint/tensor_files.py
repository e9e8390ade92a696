"""Named tensors in a set of safetensors files, written and read one at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from megastyle.errors import UsageError

_FILE_BYTES = 2**24


class TensorFiles(Mapping[str, Tensor]):
    def __init__(self, paths: Iterable[Path]):
        self._paths: dict[str, Path] = {}
        for path in paths:
            try:
                with safe_open(path, "pt") as file:
                    self._paths |= dict.fromkeys(file.keys(), path)
            except SafetensorError as error:
                raise UsageError(f"{path} is damaged ({error}). Restore it from a copy.") from error

    def __getitem__(self, name: str) -> Tensor:
        with safe_open(self._paths[name], "pt") as file:
            return file.get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def write_tensors(folder: Path, stem: str, tensors: Iterable[tuple[str, Tensor]]) -> None:
    """Small tensors share a file. A large one is on disk before the next is asked for."""
    waiting: dict[str, Tensor] = {}
    files = 0

    def flush() -> None:
        nonlocal files
        try:
            save_file(waiting, folder / f"{stem}-{files:05d}.safetensors")
        except SafetensorError as error:
            raise OSError(str(error)) from error
        waiting.clear()
        files += 1

    for name, tensor in tensors:
        waiting[name] = tensor.detach().cpu().contiguous()
        del tensor
        if sum(each.nbytes for each in waiting.values()) >= _FILE_BYTES:
            flush()
    if waiting:
        flush()
