"""Sets a process up to train: fast, and the same way every time."""

import ctypes
import os
import platform

import torch

CPU = torch.device("cpu")
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4


def claim(*, gpu: bool, threads: int) -> torch.device:
    """Call it on the thread that will train, before any other use of CUDA."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # A converging run would otherwise slow down a hundredfold.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for large tensors.
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors, instead of faulting their pages in again at every step.
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_TOP_PAD, 2**27)):
            ctypes.CDLL(None).mallopt(option, value)
    if not (gpu and torch.cuda.is_available()):
        return CPU
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", 0)


def gpu_memory() -> int | None:
    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
