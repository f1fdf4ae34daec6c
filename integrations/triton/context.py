"""`emulate`, which puts the parts in place and takes them away again."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from ...emulator import Machine
from ...hardware.arch import Arch, get_arch
from ...hardware.cards import card_named, get_card
from .assertions import compiled_assertions
from .autotuning import emulated_autotuning
from .cuda import emulated_cuda
from .driver import emulated_driver
from .emulation import AUTOTUNE_MODES, Emulation, activated
from .inductor import emulated_inductor
from .support import require_support


def emulate(
    arch: Arch | str,
    *,
    autotune: str = "first",
    asserts: bool = True,
    cuda: bool = False,
    profile: bool = False,
    execute: bool = True,
    card: str | None = None,
    checks: bool = True,
    global_races: bool = True,
    step_limit: int | None = None,
) -> AbstractContextManager[Emulation]:
    """Inside the block, in every thread, Triton compiles for `arch` and launches on CPU tensors.

    `autotune` is "first" (the first config that fits), "simulate" (the fastest in the simulator) or "all" (the same,
    and each config also runs). `asserts` compiles assertions in. With `cuda`, `torch.cuda` shows the card. With
    `profile`, each of `launches` has an estimate for `card`, and `execute=False` then leaves out the run itself.
    The other options are `Machine`'s.
    """
    if autotune not in AUTOTUNE_MODES:
        raise ValueError(f"autotune is one of {', '.join(AUTOTUNE_MODES)}, not {autotune!r}")
    switches = {"asserts": asserts, "cuda": cuda, "profile": profile, "execute": execute, "checks": checks}
    for name, value in (switches | {"global_races": global_races}).items():
        if not isinstance(value, bool):
            raise ValueError(f"{name} is True or False, not {value!r}")
    if not execute and not profile:
        raise ValueError("with execute=False a launch would do nothing; it needs profile=True")
    machine = Machine(get_arch(arch), checks, step_limit, global_races=global_races)
    chosen = get_card(machine.arch, card or card_named(str(arch)))
    require_support(machine.arch)
    return _inside(Emulation(machine, chosen, autotune, asserts, profile, execute), cuda)


@contextmanager
def _inside(emulation: Emulation, cuda: bool) -> Iterator[Emulation]:
    with ExitStack() as stack:
        # These hooks serve whichever emulation is innermost.
        if stack.enter_context(activated(emulation)) == 1:
            stack.enter_context(compiled_assertions())
            stack.enter_context(emulated_autotuning())
        stack.enter_context(emulated_driver(emulation))
        stack.enter_context(emulated_inductor())
        if cuda:
            stack.enter_context(emulated_cuda())
        yield emulation
