"""Register "sim" as a type of device, on any supported release of torch."""

import subprocess
import tempfile
from pathlib import Path
from types import ModuleType

import torch
from torch.utils import backend_registration

# What newer releases set up from Python.
_GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
namespace c10::impl {
C10_REGISTER_GUARD_IMPL(PrivateUse1, NoOpDeviceGuardImpl<DeviceType::PrivateUse1>);
}
"""


def register():
    if hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        backend_registration._setup_privateuseone_for_python_backend("sim")
    else:
        _load_guard()
        torch.utils.rename_privateuse1_backend("sim")
        torch._register_device_module("sim", ModuleType("sim"))
        torch.sim.is_available = lambda: True
        torch.sim.current_device = lambda: 0
    torch.sim.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    torch.sim.get_rng_state = lambda device: None
    torch.sim.set_rng_state = lambda state, device: None


def _load_guard():
    home = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/guard.so"
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
        command = ["g++", "-std=c++17", "-shared", "-fPIC", abi, "-x", "c++", "-", "-o", library]
        command += [f"-I{home}/include", f"-L{home}/lib", "-lc10"]
        subprocess.run(command, input=_GUARD, text=True, check=True)
        torch.ops.load_library(library)
