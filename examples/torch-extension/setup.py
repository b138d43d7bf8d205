"""An ordinary torch extension. Nothing in it knows of ramjob."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="twice",
    version="1.0",
    ext_modules=[CUDAExtension("twice", ["binding.cpp", "twice.cu"], extra_compile_args={"nvcc": ["--threads", "4"]})],
    cmdclass={"build_ext": BuildExtension},
)
