"""What every device must do. A test class inherits this and gives a `device` fixture."""

import gc
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime.programs import gather_block, kernel

STEP = np.float32(1)


def gather(device, out, source, scale=2.0):
    block = gather_block(source.strides[0], scale, len(source))
    kernel(device, "gather").launch(-(-len(source) // 64), 64, [out, source, block])


class DeviceBehaviour:
    @pytest.mark.parametrize(
        "view",
        [lambda x: x, lambda x: x[1::3], lambda x: x[::-2], lambda x: np.broadcast_to(x[7], (70,))],
        ids=["contiguous", "stepped", "backwards", "broadcast"],
    )
    def test_an_array_passes_as_its_first_element_and_changes_in_place(self, device, view):
        source = view(np.arange(200, dtype=np.float32))
        out = np.full(len(source), np.nan, np.float32)
        before = device.launches
        gather(device, out, source)
        assert_array_equal(out, 2 * source)
        assert device.launches == before + 1

    def test_interleaved_views_of_one_array_keep_what_was_written(self, device):
        data = np.arange(128, dtype=np.float32)
        gather(device, data[32:64], data[::127], scale=-1.0)
        want = np.arange(128, dtype=np.float32)
        want[32:34] = 0, -127
        assert_array_equal(data, want)

    def test_none_is_null(self, device):
        before = device.launches
        kernel(device, "gather").launch((1, 1, 1), [64], [None, None, gather_block(4, 1.0, 0)])
        assert device.launches == before + 1

    def test_an_empty_grid_does_nothing(self, device):
        data = np.zeros(64, np.float32)
        kernel(device, "bump").launch((1, 0), 64, [data, STEP])
        assert not data.any()

    def test_a_buffers_address_lasts_as_long_as_its_array(self, device):
        data = np.zeros(96, np.float32)
        block = struct.pack("<Q", device.buffer(data[32:]).address)
        gc.collect()
        bump = kernel(device, "bump")
        bump.launch(1, 64, [block, STEP])
        data[32] = 10
        bump.launch(1, 64, [block, STEP])
        assert_array_equal(data, [0] * 32 + [11] + [2] * 63)

    def test_an_open_buffer_does_not_undo_a_write_through_its_array(self, device):
        data = np.zeros(64, np.float32)
        bump = kernel(device, "bump")
        with device.buffer(data) as buffer, device.buffer(data):
            bump.launch(1, 64, [data, STEP])
            bump.launch(1, 64, [buffer, STEP])
        assert_array_equal(data, 2)
        with pytest.raises(ValueError, match="closed"):
            bump.launch(1, 64, [buffer, STEP])

    def test_asking_for_an_address_in_a_loop_takes_nothing_more(self, device):
        data = np.zeros(64, np.float32)
        (address,) = {device.buffer(data[:]).address for _ in range(2000)}
        with device.buffer(data) as again:
            again.close()
        kernel(device, "bump").launch(1, 64, [np.uint64(address), STEP])
        assert_array_equal(data, 1)

    def test_only_an_array_can_be_a_buffer(self, device):
        with pytest.raises(ValueError, match="NumPy array or a torch tensor, not list"):
            device.buffer([1.0])

    def test_a_buffer_is_good_for_a_pointer_argument(self, device):
        out, source = np.zeros(64, np.float32), np.arange(64, dtype=np.float32)
        with device.buffer(out) as buffer:
            gather(device, buffer, source)
        assert_array_equal(out, 2 * source)

    def test_all_of_dynamic_shared_memory_is_there(self, device):
        data = np.arange(64, dtype=np.float32)
        room = device.arch.lds_bytes
        kernel(device, "reverse").launch(1, 64, [data, np.uint32(room - 256)], shared_bytes=room)
        assert_array_equal(data, np.arange(64)[::-1])

    def test_a_workspace_carries_data_between_launches(self, device):
        source, out = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
        workspace = device.workspace(256)
        gather(device, workspace, source)
        kernel(device, "gather").launch(1, 64, [out, workspace, gather_block(4, 3.0, 64)])
        assert_array_equal(out, 6 * source)

    def test_threads_share_a_kernel(self, device):
        bump, before = kernel(device, "bump"), device.launches

        def work(step):
            data = np.zeros(64, np.float32)
            for _ in range(10):
                bump.launch(1, 64, [data, np.float32(step)])
            return data

        with ThreadPoolExecutor(4) as pool:
            for step, data in enumerate(pool.map(work, range(4))):
                assert_array_equal(data, 10 * step)
        assert device.launches == before + 40

    def test_a_number_without_a_width_is_refused(self, device):
        with pytest.raises(ValueError, match=r"np\.int32"):
            kernel(device, "bump").launch(1, 64, [np.zeros(64, np.float32), 1.0])

    def test_a_missing_kernel_is_named(self, device):
        with pytest.raises(ValueError, match="scatter"):
            kernel(device, "scatter")


class GpuBehaviour(DeviceBehaviour):
    @pytest.mark.parametrize(
        ("grid", "block", "args", "shared", "message"),
        [
            (1, 64, [None], 0, "takes 2 arguments, not 1"),
            (1, 64, [None, np.float64(1)], 0, "argument 1 of bump has 4 bytes, not 8"),
            (1, 64, [b"1234", STEP], 0, "argument 0 of bump has 8 bytes, not 4"),
            (-1, 64, [None, STEP], 0, "grid"),
            ((2**32 + 1, 1, 1), 64, [None, STEP], 0, "grid"),
            ((1, 1, 1, 1), 64, [None, STEP], 0, "one to three integers"),
            (1.5, 64, [None, STEP], 0, "one to three integers"),
            (1, (64, 32), [None, STEP], 0, "1 to 1024 lanes"),
            (1, (-8, -8), [None, STEP], 0, "1 to 1024 lanes"),
            (1, 64, [None, STEP], 1 << 20, "dynamic shared memory"),
        ],
    )
    def test_a_bad_launch_never_reaches_the_driver(self, device, grid, block, args, shared, message):
        before = device.launches
        with pytest.raises(ValueError, match=message):
            kernel(device, "bump").launch(grid, block, args, shared)
        assert device.launches == before

    def test_a_buffer_goes_with_its_array(self, device):
        data = np.zeros(4, np.float32)
        gc.collect()
        device.buffer(data)
        assert len(device.open_mirrors) == 1
        del data
        assert not device.open_mirrors

    def test_buffers_of_one_memory_alias(self, device):
        data = np.zeros(64, np.float32)
        with device.buffer(data) as whole, device.buffer(data[8:]) as part:
            assert part.address == whole.address + 32

    def test_a_copy_keeps_its_hosts_alignment(self, device):
        data = np.zeros(64, np.uint8)[3:]
        with device.buffer(data) as buffer:
            assert buffer.address % 256 == data.ctypes.data % 256
