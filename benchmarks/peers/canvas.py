"""A typical demo: resize streamlit-drawable-canvas to 28×28, and classify with scikit-learn."""

from typing import Any

import numpy as np
import streamlit as st
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier
from streamlit_drawable_canvas import st_canvas

import knncore


@st.cache_resource
def fit_classifier() -> Any:
    train = knncore.load("mnist").train
    return KNeighborsClassifier(3).fit(train.images.reshape(-1, 784).astype("f4"), train.labels)


st.title("Canvas")
classifier = fit_classifier()
canvas = st_canvas(
    stroke_width=20,
    stroke_color="#fff",
    background_color="#000",
    width=280,
    height=280,
    return_image_data=True,
)
if canvas.image_data is not None:
    pixels = np.asarray(Image.fromarray(canvas.image_data).convert("L").resize((28, 28)), "f4")
    st.header(f"{classifier.predict(pixels.reshape(1, -1))[0]}, from {pixels.sum():.0f} of ink")
