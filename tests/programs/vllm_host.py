"""Runs vLLM's unbuilt source on its CPU platform. It is a plugin too, so that vLLM's other processes get it."""

# needs: integrations network objects

import os
import tomllib
from pathlib import Path

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "GFXFORGE_DEVICE": "emulator:gfx942",
}


def environment(folder):
    """With a distribution in `folder` that has pyproject.toml's entry point and this one."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    plugins = project["entry-points"]["vllm.general_plugins"] | {"host": f"{__name__}:register"}
    (record := folder / "host-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: host\nVersion: 0\n")
    lines = ["[vllm.general_plugins]", *(f"{name} = {target}" for name, target in plugins.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    path = [str(folder), str(Path(__file__).parents[2]), os.environ["PYTHONPATH"]]
    folders = {"VLLM_CACHE_ROOT": str(folder / "cache"), "VLLM_CONFIG_ROOT": str(folder / "config")}
    return ENVIRONMENT | folders | {"PYTHONPATH": os.pathsep.join(path)}


def register():
    import torch
    from vllm.model_executor.models import registry

    torch.library.custom_op(
        "_C::init_cpu_memory_env", lambda nodes: None, mutates_args=(), schema="(int[] nodes) -> ()"
    )
    registry._run_in_subprocess = lambda function: function()  # it would import vLLM again for each kind of model
