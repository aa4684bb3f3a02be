"""An array between guard bands, which can be moved from one address to another."""

from collections.abc import Iterator, Sequence

from rooftile.datasets import Repeating, block_of
from rooftile.formats import Array, ArrayModule, as_stored, storage
from rooftile.gpu.device import Device
from rooftile.spec import Tensor

GUARD_BYTES = 64 * 1024
# All ones is NaN in every float format, so a read past an input spoils the result.
GUARD = 0xFF


def typed(xp: ArrayModule, memory: Array, tensor: Tensor) -> Array:
    """Bytes as the array that a kernel sees."""
    flat = memory.view(storage(tensor.dtype))
    if tensor.contiguous:
        return flat.reshape(tensor.shape)
    strides = [stride * flat.itemsize for stride in tensor.element_strides]
    return xp.lib.stride_tricks.as_strided(flat, tensor.shape, strides)


def image_of(xp: ArrayModule, tensor: Tensor, value: Array) -> Array:
    """An input's bytes as they will lie in memory, with GUARD as padding. A Repeating one stays short."""
    values = xp.asarray(as_stored(block_of(value), tensor.dtype), storage(tensor.dtype))
    if isinstance(value, Repeating) and not tensor.contiguous:
        raise ValueError("only a contiguous input can be Repeating")
    if isinstance(value, Repeating) or (tensor.contiguous and values.shape == tensor.shape):
        return xp.ascontiguousarray(values).reshape(-1).view(xp.uint8)
    image = xp.full(tensor.span * values.itemsize, GUARD, xp.uint8)
    typed(xp, image, tensor)[...] = values
    return image


def write_repeating(device: Device, memory: Array, image: Array) -> None:
    """A short image is repeated, by doubling what has been written."""
    done = min(image.size, memory.size)
    device.copy(memory[:done], image[:done])
    while 0 < done < memory.size:
        more = min(done, memory.size - done)
        device.copy(memory[done : done + more], memory[:more])
        done += more


class GuardedArray:
    """`places` are its possible addresses. They overlap, so only the latest holds anything."""

    def __init__(self, device: Device, tensor: Tensor, places: int = 1) -> None:
        self._device = device
        self.tensor = tensor
        size = storage(tensor.dtype).itemsize
        self._start = GUARD_BYTES + tensor.offset * size
        self._end = self._start + tensor.span * size
        self._whole = device.xp.empty(self._end + places * GUARD_BYTES, device.xp.uint8)
        self._place = -1
        self.move(0)

    def move(self, place: int) -> None:
        if place != self._place:
            self._place = place
            # The window is the array's bytes with a band on each side.
            first = place * GUARD_BYTES
            self.window = self._whole[first : first + self._end + GUARD_BYTES]
            self.bytes = self.window[self._start : self._end]
            self.array = typed(self._device.xp, self.bytes, self.tensor)
            self.bands: Sequence[Array] = (self.window[: self._start], self.window[self._end :])
            self.mend()

    def mend(self) -> None:
        for band in self.bands:
            self._device.fill(band, GUARD)

    def write(self, image: Array) -> None:
        write_repeating(self._device, self.bytes, image)

    def poison(self, byte: int) -> None:
        """Every byte of every element. Padding gets GUARD."""
        self._device.fill(self.bytes, byte if self.tensor.contiguous else GUARD)
        if not self.tensor.contiguous and byte != GUARD:
            self._fill_elements(self.bytes, byte)

    def _fill_elements(self, memory: Array, byte: int) -> None:
        size = self.array.itemsize
        words = typed(self._device.xp, memory, self.tensor).view(f"u{size}")
        words[...] = words.dtype.type(int.from_bytes(bytes([byte]) * size))

    def guarded_bytes(self) -> Iterator[tuple[str, Array]]:
        """All that should still be GUARD, with the words for where it lies."""
        yield from zip(("before the bounds", "past the bounds"), self.bands, strict=True)
        if not self.tensor.contiguous and self.bytes.size:
            padding = self.bytes.copy()
            self._fill_elements(padding, GUARD)
            yield "in the padding", padding


def breaches(device: Device, buffers: Sequence[GuardedArray]) -> list[str | None]:
    """Where each was written outside its elements, if anywhere. Mends that for the next contestant.

    It waits for the GPU only once, since beside other workers each wait takes milliseconds.
    """
    places: list[tuple[GuardedArray, str]] = []
    least_bytes = []
    for buffer in buffers:
        for where, memory in buffer.guarded_bytes():
            places.append((buffer, where))
            # GUARD is the greatest byte.
            least_bytes.append(memory.min())
    if not places:
        return []
    least = device.xp.stack(least_bytes).tolist()
    breached: dict[GuardedArray, list[str]] = {buffer: [] for buffer in buffers}
    for (buffer, where), byte in zip(places, least, strict=True):
        if byte != GUARD:
            breached[buffer].append(where)
            buffer.mend()
    return [" and ".join(wheres) or None for wheres in breached.values()]
