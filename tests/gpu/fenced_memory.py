"""A CuPy allocator whose arrays touch unmapped addresses, so that any access beyond one faults."""

import cupy
from cuda.bindings import driver

ALIGNMENT_BYTES = 256


def _checked(status, value=None):
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return value


def allocator(side):
    """`side` is "start" or "end", where each array meets the fence. It frees nothing."""
    cupy.zeros(1)
    pages = driver.CUmemAllocationProp()
    pages.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    pages.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access = driver.CUmemAccessDesc()
    access.location.type = pages.location.type
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    page_bytes = _checked(*driver.cuMemGetAllocationGranularity(pages, least))

    def allocate(size):
        mapped_bytes = (size // page_bytes + 1) * page_bytes
        reserved = _checked(*driver.cuMemAddressReserve(mapped_bytes + 2 * page_bytes, 0, 0, 0))
        start = int(reserved) + page_bytes
        handle = _checked(*driver.cuMemCreate(mapped_bytes, pages, 0))
        _checked(*driver.cuMemMap(start, mapped_bytes, 0, handle, 0))
        _checked(*driver.cuMemSetAccess(start, mapped_bytes, [access], 1))
        if side == "end":
            start += (mapped_bytes - size) // ALIGNMENT_BYTES * ALIGNMENT_BYTES
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start, size, None, 0), 0)

    return allocate
