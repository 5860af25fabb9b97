"""Stands in for sglang-kernel, whose wheel is for CUDA. Any name imports, and raises if it is called."""

import importlib.abc
import importlib.machinery
import sys


def _refusing_functions(module):
    def look_up(name):
        if name.startswith("__"):
            raise AttributeError(name)

        def kernel(*args, **kwargs):
            raise NotImplementedError(f"the stand-in for {module}.{name} was called")

        return kernel

    return look_up


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        # SGLang has a fallback for scalar_type.
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module):
        module.__getattr__ = _refusing_functions(module.__name__)


__path__ = []
__getattr__ = _refusing_functions(__name__)
sys.meta_path.append(_Submodules())
