"""Encoders that write a small dataset in every supported file format."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from PIL import Image
from scipy.io import savemat

from knncore.io.files import create_memory_file
from knncore.io.loading import read_files
from tests.synthetic_images import encode_image


def load_from_memory(files, **options):
    """Load a dataset from `files`, a mapping of path to bytes, with the load `options`."""
    return read_files("set", [create_memory_file(*entry) for entry in files.items()], **options)


def encode_zip(files):
    """Return a zip archive of `files`, a mapping of path to bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def encode_idx(array):
    header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def encode_npz(**arrays):
    members = {f"{name}.npy": io.BytesIO() for name in arrays}
    for member, array in zip(members.values(), arrays.values(), strict=True):
        np.save(member, array)
    return encode_zip({name: member.getvalue() for name, member in members.items()})


def encode_table(images, labels, delimiter=",", *, has_header=False, label_last=False):
    """Return delimited text with one row for each of `images`, and its label first or last."""
    rows = images.reshape(len(images), -1).tolist()
    if has_header:
        rows, labels = (
            [[f"pixel{index}" for index in range(len(rows[0]))], *rows],
            ["label", *labels],
        )
    cells = ([*row, y] if label_last else [y, *row] for row, y in zip(rows, labels, strict=True))
    return "".join(delimiter.join(map(str, row)) + "\n" for row in cells).encode()


def encode_bitmap(image):
    return "".join("".join(map(str, row)) + "\n" for row in image).encode()


def create_per_image_writer(path_template, encode):
    """Return a format writer that saves each image with `encode` at `path_template`."""
    return lambda role, x, y: {
        path_template.format(role=role, label=y[index], n=index): encode(x[index])
        for index in range(len(x))
    }


def encode_png(image):
    return encode_image(Image.fromarray(image))


def write_to_bytes(write_function, *arguments, **options):
    """Call `write_function` with an in-memory file and `arguments`, and return its bytes."""
    content = io.BytesIO()
    write_function(content, *arguments, **options)
    return content.getvalue()


def write_hdf5(content, arrays):
    import h5py  # Python 3.15 has no build of it, and can still import this module

    with h5py.File(content, "w") as file:
        file.update(arrays)


def encode_parquet(**columns):
    return write_to_bytes(lambda content: pa.parquet.write_table(pa.table(columns), content))


def encode_libsvm(images, labels):
    rows = (" ".join(f"{index + 1}:1" for index in np.flatnonzero(image)) for image in images)
    return "".join(f"{label} {row}\n" for label, row in zip(labels, rows, strict=True)).encode()


def flatten_images(images):
    return images.reshape(len(images), -1)


def encode_integer_csv(array):
    return write_to_bytes(np.savetxt, array, "%d", ",")


# Each writer takes a role ("train" or "test"), binary images and labels.
FORMAT_WRITERS = {
    "idx": lambda role, x, y: {
        f"{role}-images-idx3-ubyte": encode_idx(x),
        f"{role}-labels-idx1-ubyte": encode_idx(y),
    },
    "idx gzipped": lambda role, x, y: {
        f"{role}-images.idx3-ubyte.gz": gzip.compress(encode_idx(x), mtime=0),
        f"{role}-labels.idx1-ubyte.gz": gzip.compress(encode_idx(y), mtime=0),
    },
    "idx in directories": lambda role, x, y: {
        f"{role}-images-idx3-ubyte/{role}-images-idx3-ubyte": encode_idx(x),
        f"{role}-labels-idx1-ubyte/{role}-labels-idx1-ubyte": encode_idx(y),
    },
    "npz": lambda role, x, y: {f"{role}.npz": encode_npz(**{f"x_{role}": x, f"y_{role}": y})},
    "kaggle": lambda role, x, y: {f"{role}.csv": encode_table(x, y, has_header=True)},
    "semicolons": lambda role, x, y: {f"{role}.csv": encode_table(x, y, ";", label_last=True)},
    "tabs": lambda role, x, y: {
        f"{role}.tsv": encode_table(x, y, "\t", has_header=True, label_last=True)
    },
    "spaces": lambda role, x, y: {f"{role}.txt": encode_table(x, y, " ")},
    "book": create_per_image_writer("{role}Digits/{label}_{n}.txt", encode_bitmap),
    "uci": lambda role, x, y: {
        f"{role}.txt": b"".join(
            encode_bitmap(image) + b" %d\n" % label for image, label in zip(x, y, strict=True)
        )
    },
    "class directories": create_per_image_writer("{role}/{label}/img{n}.png", encode_png),
    "npy": lambda role, x, y: {
        f"X_{role}.npy": write_to_bytes(np.save, x),
        f"y_{role}.npy": write_to_bytes(np.save, y),
    },
    "mat": lambda role, x, y: {
        f"{role}.mat": write_to_bytes(savemat, {f"{role}X": flatten_images(x), f"{role}Y": y})
    },
    "hdf5": lambda role, x, y: {
        f"{role}.h5": write_to_bytes(
            write_hdf5, {f"{role}/data": flatten_images(x), f"{role}/target": y}
        )
    },
    "libsvm": lambda role, x, y: {f"{role}.svm": encode_libsvm(x, y)},
    "parquet": lambda role, x, y: {
        f"{role}-00000.parquet": encode_parquet(
            image=[{"bytes": encode_png(image), "path": None} for image in x], label=y
        )
    },
    "label files": lambda role, x, y: {
        f"{role}Features.csv": encode_integer_csv(flatten_images(x)),
        f"{role}Labels.csv": encode_integer_csv(y),
    },
    "one-hot": lambda role, x, y: {
        f"{role}.csv": encode_integer_csv(np.hstack([flatten_images(x), np.eye(4)[y]]))
    },
    "one-hot and label": lambda role, x, y: {
        f"{role}.csv": encode_integer_csv(np.column_stack([flatten_images(x), np.eye(4)[y], y]))
    },
    "size line and end marker": lambda role, x, y: {
        f"{role}.txt": b"4 64\n" + encode_table(x, y, " ") + b"-1\n"
    },
    "labelled file names": create_per_image_writer("{role}/{label}_{n}.png", encode_png),
}


def generate_samples(count, seed, shape=(8, 8)):
    """Return `count` random binary images with two zero corners, and labels that cycle 0 to 3."""
    images = np.random.default_rng(seed).integers(0, 2, (count, *shape), np.uint8)
    images[:, 0, 0] = images[:, -1, -1] = 0
    return images, np.arange(count) % 4


TRAIN_SET, TEST_SET = generate_samples(12, 1), generate_samples(8, 2)


def build_dataset_files(format_name):
    """Return `TRAIN_SET` and `TEST_SET` in `format_name`, as a mapping of path to bytes."""
    return FORMAT_WRITERS[format_name]("train", *TRAIN_SET) | FORMAT_WRITERS[format_name](
        "test", *TEST_SET
    )
