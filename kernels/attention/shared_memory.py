"""Lays out a Hopper kernel's dynamic shared memory, for both its launch and its source."""

# A pipeline stage's two mbarriers: full and empty.
STAGE_BARRIER_BYTES = 16


class SharedMemory:
    """Regions lie end to end in the order that they are added, so add the swizzled tiles first."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.defines: dict[str, int] = {}

    def add(self, name: str, item_bytes: int, count: int = 1) -> None:
        """The source gets the region's offset as SMEM_<name>, and one item's size as SMEM_<name>_BYTES."""
        self.defines[f"SMEM_{name}"] = self.size_bytes
        self.defines[f"SMEM_{name}_BYTES"] = item_bytes
        self.size_bytes += count * item_bytes

    def add_pipeline_barriers(self, **stages: int) -> None:
        """A region <name>_BARRIERS for each pipeline, by its count of stages."""
        for name, count in stages.items():
            self.add(f"{name}_BARRIERS", STAGE_BARRIER_BYTES, count)
