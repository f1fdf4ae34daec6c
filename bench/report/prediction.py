"""A case as a report describes it, and the simulator's time for it on the owner's card."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from ...compiler.ir.dtypes import bf16
from ...hardware.arch import ARCHITECTURES, Arch, get_arch
from ...hardware.cards import Card, card_named, get_card
from .. import contenders, tensors
from ..capture import Captured, Deferred, capture
from ..cases import Case, Decoding, half_for, reported_cases, scaled_down
from .records import Gpu, Launch, Shape


def shape_of(case: Case, arch: Arch) -> Shape:
    shape = partial(Shape, heads=case.heads, kv_len=case.length, head_dim=case.head_dim)
    if isinstance(case, Decoding):
        paged = partial(shape, cache=case.cache(arch).name, page_size=case.page_size)
        return paged(batch=case.batch, kv_heads=case.kv_heads, q_len=1, causal=True, dtype=bf16.name)
    dtype = case.dtype or half_for(arch)
    return shape(batch=1, kv_heads=case.heads, q_len=case.length, causal=case.causal, dtype=dtype.name)


def case_of(name: str, shape: Shape | None, arch: Arch) -> Case | None:
    """Only sizes of our own cases are found, so a file cannot ask for unbounded work."""
    whole = reported_cases(arch).get(name)
    return next((case for case in scaled_down(whole) if shape_of(case, arch) == shape), None) if whole else None


def described(launches: Iterable[Deferred]) -> list[Launch]:
    return [
        Launch(
            each.kernel.name,
            each.sha256,
            np.ravel(each.grid).tolist(),
            np.ravel(each.block).tolist(),
            each.shared_bytes,
        )
        for each in launches
    ]


def todays_launches(case: Case, arch: Arch) -> list[Captured]:
    return capture(arch, partial(contenders.ours(case, arch).run, tensors.full_size(case, arch)))


def owners_card(gpu: Gpu) -> Card:
    """The nearest card that the simulator knows, with this one's CUs and clock. Its memory stays the known card's."""
    arch = get_arch(gpu.arch)
    chip, named = ARCHITECTURES.get(gpu.chip or "", arch), card_named(gpu.card)
    card = named if named and (gpu.chip is None or named.arch == chip) else get_card(chip)
    if card.arch.family != arch.family:
        card = get_card(arch)
    return replace(card, arch=arch, cus=gpu.cus or card.cus, clock_mhz=gpu.clock_mhz or card.clock_mhz)


def model_name(card: Card) -> str:
    return f"{card.name}, with {card.cus} CUs at {card.clock_mhz:g} MHz and {card.bandwidth_gbs:g} GB/s"


def microseconds_on(card: Card, launches: Iterable[Captured]) -> float:
    return round(1e6 * sum(launch.simulate(card).seconds for launch in launches), 3)
