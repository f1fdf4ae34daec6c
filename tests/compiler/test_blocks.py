"""Python's control flow and assignments in a `when` or a loop do what plain Python does, or are refused."""

import itertools
import logging
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest

from gfxforge.compiler import language as gl
from tests.compiler.tracing import assert_refused, launch

REFUSED, RIGHT = {}, {}
TURNS = 0


def refused(message):
    return lambda function: REFUSED.setdefault(function.__name__, (function, message))[0]


def gives(total):
    """Of a function that is given a pointer to 1, 2, 3, 4 and n = 4, and adds to a Variable."""
    return lambda function: RIGHT.setdefault(function.__name__, (function, total))[0]


@contextmanager
def unless(condition):
    with gl.when(~condition):
        yield


def pairs(n):
    for index in gl.loop(0, n, 2):
        yield index
        yield index + 1


@dataclass
class Cursor:
    at: object

    def advance(self):
        self.at += 1

    @cached_property
    def layout(self):
        return gl.wave_row(32)


@dataclass(slots=True)
class SlottedCursor:
    at: object


class Repeated(gl.Source):
    dtype, contiguous = gl.f16, True

    def __init__(self, start):
        self.start = start.of(gl.f16)

    def rows(self, first, offsets):
        return gl.Rows(self.start + offsets * 32)


LEFT = "`return`, `break` or `continue` leaves the `when`"


@refused(LEFT)
def return_from_a_branch(p, n):
    with gl.when(n > 100):
        return  # here
    p.store(n)


@refused(LEFT)
def return_a_value(p, n):
    def factor():
        with gl.when(n > 100):
            return 2  # here
        return 1

    p.store(n * factor())


@refused(LEFT)
def return_through_other_statements(p, n):
    with gl.lds_scope(), gl.when(n > 100), gl.lds_scope():
        return  # here
    p.store(n)


@refused(LEFT)
def return_through_a_wrapper(p, n):
    with unless(n < 100):
        return  # here
    p.store(n)


@refused(LEFT)
def return_through_an_exit_stack(p, n):
    with ExitStack() as stack:
        stack.enter_context(gl.when(n > 100))
        return  # here
    p.store(n)


@refused(LEFT)
def continue_in_a_loop(p, n):
    for index in gl.loop(0, n):
        with gl.when(index == 2):
            continue  # here
        (p + index).store(n)


@refused(LEFT)
def break_in_a_loop(p, n):
    for index in gl.loop(0, n):
        with gl.when(index == 2):
            break  # here


@refused(LEFT)
def break_an_unrolled_loop(p, n):
    for index in range(4):
        (p + index).store(n)
        with gl.when(n == index):
            break  # here


@refused("is left by `break`")
def return_from_a_loop(p, n):
    for _ in gl.loop(0, n):
        return  # here


@refused("left by `break`")
def break_a_loop_that_is_kept(p, n):
    with gl.when(n > 0):
        steps = gl.loop(0, n)
        for _ in steps:  # here
            break


@refused("left by KeyError")
def swallow_an_exception(p, n):
    with suppress(KeyError), gl.when(n > 100):  # here
        raise KeyError


@refused("left by `break`, `return` or an exception")
def swallow_an_exception_from_a_loop(p, n):
    with suppress(KeyError):
        for _ in gl.loop(0, n):
            raise KeyError  # here


@refused("use `when`")
def swallow_a_refusal(p, n):
    with suppress(Exception):
        if n > 0:  # here
            p.store(n)


@refused("has no effect")
def when_without_with(p, n):
    if gl.when(n > 100):  # here
        p.store(n)


@refused("a Variable's value is not known")
def while_on_a_variable(p, n):
    while gl.Variable(n):  # here
        p.store(n)


@refused("compare a Variable's `.value`")
def compare_a_variable(p, n):
    if gl.Variable(n) == 4:  # here
        p.store(n)


@refused("a Pointer's value is not known")
def and_on_a_pointer(p, n):
    return p and p.store(n)  # here


@refused("is `.given`")
def compare_a_pointer(p, n):
    if p != 0:  # here
        p.store(n)


@refused("through its `.value`")
def add_to_a_variable(p, n):
    total = gl.Variable(0)
    total += n  # here


@refused("expected a tile or a number, not Variable")
def add_a_variable_to_a_pointer(p, n):
    (p + gl.Variable(0)).store(n)  # here


@refused("`p` is changed in the loop")
def advance_a_pointer(p, n):
    for _ in gl.loop(0, n):
        p.store(n)
        p += 1  # here


@refused("`count` is changed in the loop")
def count_in_python(p, n):
    count = 0
    for _ in gl.loop(0, n):
        count += 1  # here
    (p + count).store(n)


@refused("`previous` is changed in the loop")
def remember_the_last_turn(p, n):
    previous = None
    for index in pairs(n):
        if previous is not None:
            p.store(previous)
        previous = index  # here


@refused("`n` is changed in the loop")
def count_down_a_while_loop(p, n):
    for _ in gl.repeat_while(lambda: n > 0):  # noqa: B023
        n = n - 1  # here


@refused("`p` is changed in the loop")
def advance_beside_a_stream(p, n):
    for _ in gl.prefetched([gl.Stream(Repeated(p), 32, gl.f16)], 0, n, 16):
        p.store(n)
        p += 1  # here


@refused("`Walking.start` is changed in the loop")
def advance_inside_a_stream(p, n):
    class Walking(Repeated):
        def rows(self, first, offsets):
            self.start += 512
            return super().rows(first, offsets)

    for _ in gl.prefetched([gl.Stream(Walking(p), 32, gl.f16)], 0, n, 16):  # here
        pass


@refused("`scale` is changed in the `when`")
def choose_a_constant(p, n):
    scale = 1
    with gl.when(n > 100):
        scale = 2  # here
    p.store(n * scale)


@refused("`low` is changed in the `when`")
def swap_two_tiles(p, n):
    low, high = n, p.load()
    with gl.when(low > high):
        low, high = high, low  # here
    p.store(high - low)


@refused("`lds` is changed in the `when`")
def choose_a_buffer(p, n):
    lds = gl.shared((1, 32), gl.i32, copies=2)
    with gl.when(n > 100):
        lds = lds.copy(1)  # here
    lds.read(gl.wave_row(32))


@refused("`total` is changed in the loop")
def replace_a_variable(p, n):
    total = gl.Variable(0)
    for index in gl.loop(0, n):
        total = gl.Variable(total.value + index)  # here


@refused("`cursor.at` is changed")
def assign_an_attribute(p, n):
    cursor = SimpleNamespace(at=p)
    for _ in gl.loop(0, n):
        cursor.at += 1  # here


@refused("`cursor.at` is changed")
def assign_a_slot(p, n):
    cursor = SlottedCursor(p)
    for _ in gl.loop(0, n):
        cursor.at += 1  # here


@refused(r"`cursors\['x'\]\[0\].at` is changed")
def call_a_method_that_assigns(p, n):
    cursors = {"x": (Cursor(p),)}
    for _ in gl.loop(0, n):  # here
        cursors["x"][0].advance()


@refused("`counter.turns` is changed")
def hide_a_default_of_the_class(p, n):
    counter = type("Turns", (), {"turns": 0})()
    for _ in gl.loop(0, n):
        counter.turns += 1  # here


@refused("`counter.turns` is changed")
def assign_to_a_class(p, n):
    counter = type("Turns", (), {"turns": 0})
    for _ in gl.loop(0, n):
        counter.turns += 1  # here


@refused(r"`sums\[1\]` is changed")
def assign_an_item(p, n):
    sums = [n, n]
    for index in gl.loop(0, n):
        sums[1] += index  # here


@refused(r"`terms\[1\]` is changed")
def append_in_a_branch(p, n):
    terms = [n]
    with gl.when(n > 100):  # here
        terms.append(n)
    p.store(sum(terms))


@refused(r"`counts\['turns'\]` is changed")
def count_under_a_new_key(p, n):
    counts = Counter()
    for _ in gl.loop(0, n):
        counts["turns"] += 1  # here


@refused("`offsets` is changed")
def change_an_array(p, n):
    offsets = np.zeros(2, int)
    for _ in gl.loop(0, n):  # here
        offsets[0] += 1


@refused("`at` is changed")
def assign_through_a_closure(p, n):
    def cursor(at):
        def advance():
            nonlocal at
            at += 1

        return advance

    advance = cursor(p)
    for _ in gl.loop(0, n):  # here
        advance()


def count_a_turn():
    global TURNS
    TURNS += 1


@refused("`TURNS` is changed")
def assign_a_global(p, n):
    for _ in gl.loop(0, n):  # here
        count_a_turn()


@pytest.mark.parametrize("make", [itertools.count, lambda: iter([1, 2]), lambda: (x for x in (1, 1))])
def test_an_iterator_cannot_be_advanced_in_a_loop(make):
    def advance(p, n):
        offsets = make()
        for _ in gl.loop(0, n):  # here
            (p + next(offsets)).store(n)

    assert_refused(advance, "`offsets` is changed")


@refused("no `enumerate`")
def enumerate_a_loop(p, n):
    for count, index in enumerate(gl.loop(0, n)):  # here
        (p + count).store(index)


@refused("no `enumerate`")
def zip_a_generator_that_loops(p, n):
    steps = zip(pairs(n), [1, 2, 3, 4], strict=False)
    for index, offset in steps:  # here
        (p + offset).store(index)


@refused("no `enumerate`")
def slice_a_loop(p, n):
    for index in itertools.islice(gl.loop(0, n), 2):  # here
        p.store(index)


@refused("no `enumerate`")
def sum_over_a_loop(p, n):
    (p + sum(1 for _ in gl.loop(0, n))).store(n)  # here


@refused("which has ended; use a Variable")
def use_a_tile_after_its_branch(p, n):
    with gl.when(n > 100):
        n = n + 1
    p.store(n)  # here


@refused("which has ended; make it before")
def use_a_variable_after_its_branch(p, n):
    with gl.when(n > 100):
        inside = gl.Variable(n)
    p.store(inside.value)  # here


@pytest.mark.parametrize("name", REFUSED)
def test_python_that_would_be_lost_is_refused_at_its_line(name):
    assert_refused(*REFUSED[name])


def test_a_field_of_a_record_cannot_be_advanced_in_a_loop():
    class Arguments(gl.Record):
        first: gl.I32

    @gl.kernel
    def advance(args: Arguments):
        for _ in gl.loop(0, 4):
            args.first += 1

    with pytest.raises(gl.KernelError, match=r"`args\.first` is changed"):
        advance.trace("gfx1100")


def test_a_kernel_cannot_return_its_result():
    with pytest.raises(gl.KernelError, match="cannot return Tile"):
        gl.kernel(lambda: gl.thread_index()).trace("gfx1100", name="index")


@gives(10)
def carry_an_offset(p, n, total):
    offset = gl.Variable(0)
    for _ in gl.loop(0, n):
        total.value += (p + offset.value).load()
        offset.value += 1


@gives(1)
def return_that_skips_nothing(p, n, total):
    total.value += 1
    with gl.when(n > 0), gl.when(n > 100):
        total.value += 10
        return


@gives(11)
def return_that_python_does_not_take(p, n, total, early=False):
    with gl.when(n > 0):
        if early:
            return
        total.value += 10
    total.value += 1


@gives(8)
def jumps_that_stay_inside(p, n, total):
    for _ in gl.loop(0, n):
        with gl.when(n > 0):
            for step in range(9):
                if step == 1:
                    continue
                if step == 3:
                    break
                with suppress(KeyError):
                    total.value += {2: 2}[step]
        if total is not None:
            continue
        total.value += 100


@gives(36)
def use_names_again(p, n, total):
    value, step = n + 1, 7
    total.value += value + step
    for index in gl.loop(0, n):
        value, step = (p + index).load(), 1
        total.value += value * step
    for index in gl.loop(0, n):
        value = index + sum([step * step for step in range(2)])
        for step in range(2):
            total.value += value * step
    with gl.when(n > 0):
        value, step = n, 2
        total.value += value


@gives(12)
def define_a_closure_in_each_branch(p, n, total):
    for half in range(2):
        with gl.when(n > half):
            factor = half + 1

            def scaled():
                return n * factor  # noqa: B023

            with gl.when(n > 0):
                total.value += scaled()


@gives(18)
def change_what_the_block_made(p, n, total):
    for index in gl.loop(0, n):
        terms, cursor = [index], Cursor(p)
        for _ in range(2):
            terms.append(cursor.at.load())
            cursor.advance()
        total.value += sum(terms)


@gives(8)
def fill_caches_and_assign_equal_values(p, n, total):
    cursor, layouts, layout, log = Cursor(p), {}, gl.wave_row(32), logging.getLogger("kernel")
    for _ in gl.loop(0, n):
        log.debug("tracing")
        total.value += layouts.setdefault(32, cursor.layout) == layout
        layout, cursor.latest = gl.wave_row(32), p.load()
        total.value += cursor.latest


@gives(2)
def count_in_a_loop_of_one_turn(p, n, total):
    count = 1
    for _ in gl.loop(0, 1):
        count += 1
    total.value += count


@gives(30)
def wrap_blocks(p, n, total):
    def sums():
        for _ in range(2):
            for index in itertools.chain(pairs(n)):
                total.value += index
            yield total.value

    with unless(n > 100), ExitStack() as stack:
        stack.enter_context(gl.when(n > 0))
        for count, value in enumerate(sums()):
            total.value += value * count + 2


@pytest.mark.parametrize("name", RIGHT)
def test_python_that_means_what_it_says_works(name):
    function, expected = RIGHT[name]

    @gl.kernel
    def summed(x: gl.Pointer, y: gl.Pointer, n: gl.I32):
        total = gl.Variable(0)
        function(x.of(gl.i32), n, total)
        y.of(gl.i32).store(total.value)

    y = np.zeros(1, np.int32)
    launch(summed, np.arange(1, 5, dtype=np.int32), y, np.int32(4))
    assert y[0] == expected
