"""The limits on input size, and the counters that enforce them."""

from dataclasses import dataclass, field

from knncore._utils.progress import checkpoint, reserve_memory
from knncore.errors import InputError

MAX_CLASSES = 1000
MAX_IMAGE_PIXELS = 256 * 256  # per image in a dataset
# Memory per resource unit. Pixels are held twice while shards are concatenated or split.
BYTES_PER_UNIT = {"pixels": 2, "images": 300, "files": 1500}


@dataclass(frozen=True)
class LoadLimits:
    """The maximum total of each resource in one load."""

    files: int
    unpacked_bytes: int
    pixels: int
    images: int


LOCAL_LIMITS = LoadLimits(files=10**6, unpacked_bytes=8 * 10**9, pixels=2 * 10**9, images=5 * 10**6)


@dataclass
class ResourceTracker:
    """The resource usage of one load. Call its methods before allocating the memory."""

    limits: LoadLimits
    usage: dict[str, int] = field(default_factory=dict)
    reserved_bytes: int = 0

    def add_usage(self, resource: str, amount: int, source: str) -> None:
        """Add `amount` to the `resource` counter. Raise `InputError` above its limit."""
        self.usage[resource] = self.usage.get(resource, 0) + amount
        self.check_limit(resource, self.usage[resource], source)
        self.reserve_memory(BYTES_PER_UNIT.get(resource, 0) * amount)

    def reserve_memory(self, byte_count: int) -> None:
        """Reserve `byte_count` more bytes until the dataset is complete, and run a checkpoint."""
        self.reserved_bytes += byte_count
        reserve_memory(self.reserved_bytes)
        checkpoint()

    def check_limit(self, resource: str, amount: int, source: str) -> None:
        """Raise `InputError`, naming `source`, if `amount` exceeds the limit of `resource`."""
        limit = getattr(self.limits, resource)
        if amount > limit:
            raise InputError(
                f"{source}: the dataset exceeds the limit of {limit:,} "
                f"{resource.replace('_', ' ')}. Load a subset of it."
            )

    def add_images(self, image_count: int, pixels_per_image: int, source: str) -> None:
        """Count `image_count` images of `pixels_per_image` pixels against the limits."""
        if not 0 < pixels_per_image <= MAX_IMAGE_PIXELS:
            raise InputError(
                f"{source}: each image has {pixels_per_image:,} pixels, outside the limit of 1 to "
                f"{MAX_IMAGE_PIXELS:,}. Resize the images."
            )
        self.add_usage("images", image_count, source)
        self.add_usage("pixels", image_count * pixels_per_image, source)
