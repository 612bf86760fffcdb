import json

import numpy as np
import pytest

from knncore.handwriting.recognition import create_recogniser_task


@pytest.fixture(scope="session")
def recogniser():
    return create_recogniser_task().get_result()


@pytest.fixture(scope="session")
def drawings_by_writer(shared):
    """Each pendigits writer's first drawing of each digit, indexed by [writer][digit].

    The reference set contains none of them, unlike `templates.get_example_strokes`.
    """
    drawings_by_id = {}
    for line in (shared / "strokes/pendigits.jsonl").read_text().splitlines():
        record = json.loads(line)
        drawings = drawings_by_id.setdefault(record["writer"], {})
        if record["label"] not in drawings:
            drawings[record["label"]] = [np.array(stroke, float) for stroke in record["strokes"]]
    return list(drawings_by_id.values())
