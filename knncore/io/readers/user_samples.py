"""User samples (digits that a user has drawn and labelled) and their JSON file format."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from knncore._utils.types import Images
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile, translate_read_errors
from knncore.io.naming import infer_role

FORMAT_NAME, FORMAT_VERSION = "knn-digits-samples", 1
IMAGE_SIDE = 28
MAX_SAMPLES = 200
AUGMENTED_IMAGE_COUNT = 16


@dataclass(frozen=True)
class UserSample:
    """One digit image with the label that the user gave it."""

    label: int
    pixels: bytes
    """`IMAGE_SIDE` × `IMAGE_SIDE` grey values in row-major order, in MNIST's style."""

    @property
    def image(self) -> Images:
        return np.frombuffer(self.pixels, np.uint8).reshape(IMAGE_SIDE, IMAGE_SIDE)

    @cached_property
    def augmented_images(self) -> Images:
        """The image, then seeded distortions that model natural variation: (16, 28, 28)."""
        image, rng = Image.fromarray(self.image), np.random.default_rng(0)
        base_corners = np.array([0, 0, 0, IMAGE_SIDE, IMAGE_SIDE, IMAGE_SIDE, IMAGE_SIDE, 0])
        quadrilaterals = [
            (base_corners + rng.normal(0, 1.8, 8)).tolist()
            for _ in range(AUGMENTED_IMAGE_COUNT - 1)
        ]
        method, resampling = Image.Transform.QUAD, Image.Resampling.BICUBIC
        warped_images = [
            np.asarray(image.transform(image.size, method, corners, resampling))
            for corners in quadrilaterals
        ]
        return np.stack([self.image, *warped_images])


def merge_samples(
    samples: Sequence[UserSample], new_samples: Sequence[UserSample]
) -> list[UserSample]:
    """Return `samples` plus `new_samples`. A repeated image keeps only its latest label."""
    merged = list({sample.pixels: sample for sample in (*samples, *new_samples)}.values())
    if len(merged) > MAX_SAMPLES:
        raise InputError(
            f"There would be {len(merged)} samples, but the limit is {MAX_SAMPLES}. Remove some "
            "first."
        )
    return merged


def serialise_samples(samples: Sequence[UserSample]) -> str:
    """Return `samples` as a JSON document that `parse_samples` reads."""
    records = [
        {"label": sample.label, "pixels": base64.b64encode(sample.pixels).decode()}
        for sample in samples
    ]
    return json.dumps(
        {"format": FORMAT_NAME, "version": FORMAT_VERSION, "samples": records}, indent=1
    )


def parse_samples(file: InputFile) -> list[UserSample]:
    """Parse the JSON `file` into samples. Raise `InputError` if it is invalid."""
    if file.size > 10 * MAX_SAMPLES * IMAGE_SIDE * IMAGE_SIDE:
        raise InputError(
            f"{file.path} has {file.size:,} bytes, too many for a file of {MAX_SAMPLES} samples. "
            "Download the samples from the app again."
        )
    with translate_read_errors(file.path):
        content = json.loads(file.decode_text(file.read()))
    if not isinstance(content, dict) or content.get("format") != FORMAT_NAME:
        raise InputError(
            f"{file.path} is not a file of samples: its format is not {FORMAT_NAME}. Download one "
            "from the app."
        )
    if content.get("version") != FORMAT_VERSION or not isinstance(content.get("samples"), list):
        raise InputError(
            f"{file.path} does not contain samples of version {FORMAT_VERSION}. Update the app."
        )
    return merge_samples(
        [],
        [
            _parse_sample(record, sample_number, file)
            for sample_number, record in enumerate(content["samples"], 1)
        ],
    )


def _parse_sample(record: object, sample_number: int, file: InputFile) -> UserSample:
    """Validate and decode `record`. `sample_number` and `file` locate it in errors."""
    match record:
        case {"label": int(label), "pixels": str(text)} if 0 <= label <= 9:
            with translate_read_errors(f"{file.path}, sample {sample_number},"):
                pixels = base64.b64decode(text, validate=True)
            if len(pixels) == IMAGE_SIDE * IMAGE_SIDE:
                return UserSample(int(label), pixels)
    raise InputError(
        f"{file.path}, sample {sample_number}: expected a label from 0 to 9 and "
        f"{IMAGE_SIDE}×{IMAGE_SIDE} pixels. Remove it, or download the samples again."
    )


def read_sample_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield one shard for each of the sample `files`, with images named by file and number."""
    for file in files:
        samples = parse_samples(file)
        context.resources.add_images(len(samples), IMAGE_SIDE * IMAGE_SIDE, file.path)
        images = np.array([sample.image for sample in samples], np.uint8).reshape(
            -1, IMAGE_SIDE, IMAGE_SIDE
        )
        labels = [str(sample.label) for sample in samples]
        names = [
            f"{file.path.removesuffix('.json')}/{sample_number}"
            for sample_number in range(1, len(samples) + 1)
        ]
        yield DatasetShard(file.path, infer_role(file.path), images, labels, names)
