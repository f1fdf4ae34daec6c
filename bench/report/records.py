"""The report's file. It comes from a stranger, so every value is bounded."""

import os
import statistics
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ...toolchain.documents import convert, load_json, require_version
from ...toolchain.storage import replacing

FORMAT, VERSION = "gfxforge-report", 1
MAX_REPORT_BYTES = 4 << 20
MAX_DETAIL = 1000
MAX_CUS = 1024

Name = Annotated[str, Meta(max_length=200)]
Count = Annotated[int, Meta(ge=0, le=2**60)]
Positive = Annotated[float, Meta(ge=1e-6, le=1e12)]
Amount = Annotated[float, Meta(ge=0, le=1e300)]
Repeats = Annotated[list[Positive], Meta(min_length=1, max_length=100)]

Task = Literal["open", "verify", "time", "simulate", "torch", "sdpa"]
Status = Literal[
    "passed", "failed", "faulted", "crashed", "hung", "error", "left_out", "running", "interrupted", "unfinished"
]
Kind = Literal["measured", "emulated", "simulated"]


class Software(Struct, kw_only=True):
    gfxforge: Name
    sources: Name  # the digest of the compiler's and the kernels' sources
    python: Name
    os: Name
    os_release: Name  # its numbers alone


class Gpu(Struct, kw_only=True, omit_defaults=True):
    kind: Literal["hip", "cuda", "emulator"]
    arch: Name  # of the objects
    chip: Name | None = None  # the silicon, if the system tells
    override: Name | None = None  # the architecture that HSA_OVERRIDE_GFX_VERSION names
    target: Name | None = None  # as HIP gives it, with features
    card: Name | None = None
    cus: Annotated[int, Meta(ge=1, le=MAX_CUS)] | None = None
    clock_mhz: Annotated[float, Meta(ge=50, le=10_000)] | None = None  # the highest
    memory_bytes: Count | None = None
    memory_clock_mhz: Amount | None = None
    memory_bus_bits: Count | None = None
    runtime_version: Count | None = None  # as hipRuntimeGetVersion gives it
    driver_version: Count | None = None

    def __str__(self) -> str:
        if self.kind == "emulator":
            return f"the emulator of {self.arch}"
        facts = [self.arch if self.chip in (None, self.arch) else f"{self.chip} as {self.arch}"]
        facts += [f"{self.cus} CUs"] if self.cus else []
        facts += [f"{self.clock_mhz:g} MHz"] if self.clock_mhz else []
        return f"{self.card or 'a GPU'} ({', '.join(facts)})"


class Shape(Struct, kw_only=True, omit_defaults=True):
    batch: Count
    heads: Count
    kv_heads: Count
    q_len: Count
    kv_len: Count
    head_dim: Count
    causal: bool
    dtype: Name
    cache: Name | None = None
    page_size: Count | None = None

    def __str__(self) -> str:
        return f"b{self.batch} h{self.heads}/{self.kv_heads} s{self.kv_len}"


class Launch(Struct):
    kernel: Name
    sha256: Name
    grid: Annotated[list[Count], Meta(max_length=3)]
    block: Annotated[list[Count], Meta(max_length=3)]
    shared_bytes: Count


class Step(Struct, kw_only=True, omit_defaults=True):
    task: Task
    name: Name  # of the kernel or the case
    status: Status
    detail: Annotated[str, Meta(max_length=MAX_DETAIL)] = ""
    took_seconds: Amount | None = None  # the whole step, by the wall clock
    kind: Kind | None = None  # of its figures
    sha256: Name | None = None
    error: Amount | None = None
    limit: Amount | None = None
    shape: Shape | None = None
    launches: Annotated[list[Launch], Meta(max_length=16)] | None = None
    microseconds: Repeats | None = None  # of a call, in each repeat
    host_microseconds: Repeats | None = None  # of submitting it
    calls: Count | None = None  # in a repeat
    rotated_bytes: Count | None = None
    by: Name | None = None  # torch's version, SDPA's back end, or the simulator's card

    @property
    def median(self) -> float | None:
        """Only of a step that passed."""
        return statistics.median(self.microseconds) if self.microseconds and self.status == "passed" else None

    @property
    def is_host_bound(self) -> bool:
        """Submitting took most of the time, so the GPU may have stood idle."""
        host, total = self.host_microseconds, self.median
        return bool(host and total and statistics.median(host) > 0.7 * total)

    @property
    def is_peers(self) -> bool:
        return self.task in ("torch", "sdpa")

    @property
    def went_wrong(self) -> bool:
        return self.status not in ("passed", "left_out", "running", "interrupted")


class Report(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    state: Literal["running", "finished", "interrupted", "gpu_lost"]
    timeout_seconds: Positive
    software: Software
    gpu: Gpu | None  # None until it has been opened
    steps: Annotated[list[Step], Meta(max_length=4096)]

    def step(self, task: Task, name: str) -> Step | None:
        return next((step for step in self.steps if (step.task, step.name) == (task, name)), None)

    def bad_objects(self) -> dict[str, Status]:
        """The kernels that did not pass verification."""
        return {step.name: step.status for step in self.steps if step.task == "verify" and step.went_wrong}


class _Head(Struct):
    version: int


def read_report(path: Path) -> Report:
    with path.open("rb") as file:
        text = file.read(MAX_REPORT_BYTES + 1)
    try:
        document = load_json(text, MAX_REPORT_BYTES)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("this is not a file that `gfxforge report` wrote")
        require_version(convert(document, _Head).version, VERSION)
        report = convert(document, Report)
        if len({(step.task, step.name) for step in report.steps}) < len(report.steps):
            raise ValueError("a step is given twice")
        has_clock = report.gpu is not None and report.gpu.kind != "emulator"
        for step in (step for step in report.steps if step.microseconds):
            if not (step.kind == "simulated" if step.task == "simulate" else step.kind == "measured" and has_clock):
                raise ValueError(f"{step.task} {step.name!r} has a time that it cannot have taken")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return report


def write_report(path: Path, report: Report) -> None:
    """Returns when it is on the disk, since the next launch may stop the machine."""
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(report), indent=1) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    with path.open("r+b") as file:  # a journal commits the rename with this, and Windows cannot sync a folder
        os.fsync(file.fileno())
