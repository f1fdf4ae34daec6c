"""The emulator device, the HIP device over a stand-in library, and how a device is chosen."""

import gc
import sys
import warnings
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gfxforge.compiler.backend import compile_ir
from gfxforge.emulator import Fault
from gfxforge.emulator.launch import Launch
from gfxforge.hardware.arch import get_arch
from gfxforge.hardware.detect import gpus
from gfxforge.runtime import DeviceUnavailableError, EmulatorFallbackWarning, open_device, select_device, selection
from gfxforge.runtime.emulated import EmulatorDevice
from gfxforge.runtime.gpu import abi, hip
from gfxforge.runtime.gpu.driver import DriverError
from tests.emulator import assembled
from tests.runtime.behaviour import STEP, DeviceBehaviour, GpuBehaviour
from tests.runtime.fake_hip import OUT_OF_MEMORY, FakeHip
from tests.runtime.programs import hsaco, kernel

READS_ITS_GRID = """
define amdgpu_kernel void @grid(ptr addrspace(1) %out) {
  %hidden = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %groups = load i32, ptr addrspace(4) %hidden
  store i32 %groups, ptr addrspace(1) %out
  ret void
}"""


@pytest.fixture
def library():
    fake = FakeHip()
    yield fake
    gc.collect()
    assert not fake.surprises


class TestEmulator(DeviceBehaviour):
    @pytest.fixture
    def device(self):
        return open_device("emulator:gfx1100")

    def test_it_counts_instructions(self, device):
        before = device.instructions
        counts = kernel(device, "bump").launch(1, 64, [np.zeros(64, np.float32), STEP], counts=True)
        assert device.instructions - before == counts.instructions > 0

    def test_a_freed_arrays_address_faults(self, device):
        address = np.uint64(device.buffer(np.zeros(64, np.float32)).address)
        with pytest.raises(Fault):
            kernel(device, "bump").launch(1, 64, [address, STEP])

    def test_a_read_only_buffer_stays_read_only(self, device):
        data = np.zeros(64, ml_dtypes.bfloat16).repeat(2)
        data.flags.writeable = False
        with device.buffer(data) as buffer, pytest.raises(Fault):
            kernel(device, "bump").launch(1, 64, [buffer, STEP])

    def test_a_workspace_is_poisoned(self, device):
        assert np.isnan(device.workspace(16).view(np.float32)).all()

    def test_another_devices_buffer_is_refused(self, device):
        with (
            open_device("emulator:gfx942").buffer(np.zeros(64, np.float32)) as foreign,
            pytest.raises(ValueError, match="belongs to emulator:gfx942"),
        ):
            kernel(device, "bump").launch(1, 64, [foreign, STEP])

    @pytest.mark.parametrize(
        ("array", "sampler", "message"),
        [
            (np.zeros((2, 2, 3), np.uint8), {}, "1, 2 or 4"),
            (np.zeros((0, 2), np.uint8), {}, "1 to 16384"),
            (np.zeros((2, 2)), {}, "not float64"),
            (np.zeros((2, 2), ">f4"), {}, "not >f4"),
            (np.zeros((4, 4), np.uint8)[:, :2], {}, "contiguous"),
            (np.zeros((2, 2), np.uint8), {"filter": "cubic"}, "point, linear"),
            (np.zeros((2, 2), np.uint8), {"filter": "linear"}, "normalized_read"),
            (np.zeros((2, 2), np.float32), {"normalized_read": True}, "8- and 16-bit integers"),
            (np.zeros((2, 2), np.float32), {"address": "wrap"}, "normalized_coords"),
        ],
    )
    def test_an_image_that_a_gpu_would_not_take_is_refused(self, device, array, sampler, message):
        with pytest.raises(ValueError, match=message):
            device.texture(array, **sampler)

    def test_images_need_image_instructions(self):
        with pytest.raises(ValueError, match="image instructions"):
            open_device("emulator:gfx942").surface(np.zeros((2, 2), np.float32))


class TestHip(GpuBehaviour):
    @pytest.fixture
    def device(self, library):
        return library.open(1)

    def test_the_architecture_is_the_one_that_hip_reports(self, library):
        assert [library.open(index).arch.name for index in (0, 1)] == ["gfx90a", "gfx1100"]
        with pytest.raises(DeviceUnavailableError, match="HIP sees 2 GPU"):
            library.open(2)

    @pytest.mark.parametrize(
        ("code", "message"),
        [
            (lambda: hsaco("gfx942"), "for gfx942, and hip:0 is gfx90a"),
            (lambda: hsaco("gfx90a", "+xnack"), r"for gfx90a:xnack\+, and hip:0 is gfx90a:sramecc\+:xnack-"),
            (lambda: hsaco("gfx90a")[:2000], "cut short"),
        ],
    )
    def test_a_wrong_object_is_refused_before_loading(self, library, code, message):
        with pytest.raises(ValueError, match=message):
            library.open(0).load(code())
        assert "load_module" not in library.calls

    def test_the_threads_current_gpu_is_left_alone(self, device, library):
        data = np.zeros(64, np.float32)
        kernel(device, "bump").launch(1, 64, [data, STEP])
        assert data.all()
        assert library.current == 0

    @pytest.mark.parametrize("key", ["allocate", "copy_in", "launch", "copy_out", "synchronize", "is_capturing"])
    def test_a_failed_call_is_named_and_leaves_nothing_behind(self, device, library, key):
        bump, data = kernel(device, "bump"), np.zeros(64, np.float32)
        library.failing[key] = OUT_OF_MEMORY
        with pytest.raises(DriverError, match=f"{abi.FUNCTIONS[key].hip} failed with hipErrorPretend"):
            bump.launch(1, 64, [data, STEP])
        gc.collect()
        assert not data.any()
        assert not library.memory
        assert "clear_error" in library.calls

    def test_host_memory_is_refused_during_a_capture(self, device, library):
        library.capturing = True
        with pytest.raises(ValueError, match="captured graph"):
            kernel(device, "bump").launch(1, 64, [np.zeros(64, np.float32), STEP])

    def test_a_device_tensor_goes_on_torchs_stream_with_no_copy_and_no_wait(self, device, library, monkeypatch):
        data = np.zeros(64, np.float32)
        mapping = library.machines[1].map(data)

        class Tensor(SimpleNamespace):
            is_cuda, is_cpu, device = True, False, "cuda:0"

        rocm_torch = SimpleNamespace(
            Tensor=Tensor,
            version=SimpleNamespace(hip="6.3"),
            cuda=SimpleNamespace(is_initialized=lambda: True),
            _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda index: 0x7F0000000000 + index),
        )
        monkeypatch.setitem(sys.modules, "torch", rocm_torch)
        bump = kernel(device, "bump")
        library.thread.device = 1
        library.calls.clear()
        for _ in range(2):
            bump.launch(1, 64, [Tensor(get_device=lambda: 1, data_ptr=lambda: mapping.address), STEP])
        assert library.calls == ["get_device", "launch"] * 2
        assert library.stream == 0x7F0000000001
        assert_array_equal(data, 2)
        with pytest.raises(ValueError, match="tensor on cuda:0"):
            bump.launch(1, 64, [Tensor(get_device=lambda: 0), STEP])

    def test_images_are_hips_own_and_follow_their_arrays(self, device, library, monkeypatch):
        texels, out = np.zeros((2, 3, 4), np.uint8), np.zeros((3, 5), np.float16)
        bump = kernel(device, "bump")
        loaded = len(library.objects)
        sampling = {"filter": "linear", "address": "mirror", "normalized_coords": True, "normalized_read": True}
        with device.texture(texels, **sampling) as texture, device.surface(out) as surface:
            monkeypatch.setattr(library, "launch", lambda *_: library.objects[surface.handle].fill(7))
            texels[1, 2] = 9
            bump.launch(1, 64, [texture, STEP])
            array, sampler = library.objects[texture.handle]
        assert_array_equal(array, texels)
        assert (list(sampler.addressMode), sampler.filterMode, sampler.flags) == ([2, 2, 2], 1, 2)
        assert_array_equal(out, 7)
        assert len(library.objects) == loaded
        destroyed = [key for key in library.calls if key.startswith("destroy")]
        assert destroyed == ["destroy_surface", "destroy_array", "destroy_texture", "destroy_array"]


class TestHip5(TestHip):
    """It has other symbols, another layout of a GPU's properties, and other numbers for the kinds of memory."""

    @pytest.fixture
    def library(self):
        fake = FakeHip(release=(5, 2))
        yield fake
        gc.collect()
        assert not fake.surprises

    def test_hidden_arguments_need_5_3(self, library):
        code = compile_ir(READS_ITS_GRID, get_arch("gfx1100")).binary
        with pytest.raises(ValueError, match=r"hidden arguments, for which ROCm 5\.3 or later is needed"):
            library.open(1).load(code)
        library.release = (5, 3)
        library.open(1).load(code)
        assert library.calls.count("load_module") == 1


class TestSelection:
    @pytest.fixture(autouse=True)
    def machine(self, library, monkeypatch):
        """Two AMD GPUs, none of them opened yet."""
        monkeypatch.delenv("GFXFORGE_DEVICE", raising=False)
        monkeypatch.setattr(selection, "_by_name", {})
        monkeypatch.setattr(selection, "_by_torch_index", {})
        monkeypatch.setattr(hip, "open_hip", library.open)
        monkeypatch.setattr(gpus, "best_hip_index", lambda: 1)
        selection._default_device.cache_clear()
        yield
        selection._default_device.cache_clear()

    def test_every_spelling_gives_one_object(self):
        assert open_device("Emulator:GFX90A:sramecc+:xnack-") is open_device("emulator:gfx90a")
        assert open_device("emulator:gfx90a").name == "emulator:gfx90a"
        assert open_device(" HIP:01") is open_device("hip:1")

    @pytest.mark.parametrize("name", ["", "cpu", "emulator", "emulator:", "emulator:gfx1104", "hip:-1", "hip:x", 0])
    def test_an_unknown_name_is_refused(self, name):
        with pytest.raises(ValueError, match="unknown"):
            open_device(name)

    def test_the_order_of_the_defaults(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(version=SimpleNamespace(hip="6.3")))
        tensor = SimpleNamespace(is_cuda=True, get_device=lambda: 0)
        assert select_device(None, np.zeros(1)).name == "hip:1"
        monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx942")
        assert select_device(None, np.zeros(1)).name == "emulator:gfx942"
        assert select_device(None, None, tensor) is open_device("cuda:0") is open_device("hip:0")
        assert select_device("emulator:gfx906", tensor).name == "emulator:gfx906"

    def test_a_bad_variable_is_named(self, monkeypatch):
        monkeypatch.setenv("GFXFORGE_DEVICE", "radeon")
        with pytest.raises(ValueError, match="GFXFORGE_DEVICE: unknown device 'radeon'"):
            select_device(None)

    @pytest.mark.parametrize(("best", "reason"), [(None, "no AMD GPU was found"), (5, "cannot open hip:5")])
    def test_the_emulator_stands_in_with_one_warning(self, monkeypatch, best, reason):
        monkeypatch.setattr(gpus, "best_hip_index", lambda: best)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert {select_device(None).name for _ in range(3)} == {"emulator:gfx1100"}
        assert [(each.category, reason in str(each.message)) for each in caught] == [(EmulatorFallbackWarning, True)]


def test_an_array_may_be_freed_on_one_of_a_launchs_threads(monkeypatch):
    """Its buffer is closed between launches, but the garbage collector runs wherever it likes."""
    device, start = EmulatorDevice(get_arch("gfx1030")), Launch._start
    arrays, device.machine.threads = [np.zeros(4)], 2
    address = device.buffer(arrays[0]).address
    monkeypatch.setattr(Launch, "_start", lambda *args: (arrays.clear(), start(*args))[1])
    device.load(assembled.hsaco("gfx1030", "")).kernel("test").launch(1000, 32, [None])
    assert device.machine.memory.containing(address) is None
