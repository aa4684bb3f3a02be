from .kernels import KERNELS
