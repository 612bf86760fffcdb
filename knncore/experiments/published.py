"""Published figures. The pages show them only as labelled reference points."""

# The table of LeCun, Cortes and Burges: kNN error rates on MNIST's test set, in percent.
MNIST_KNN_ERROR_PERCENTS = {
    "Plain pixels": 3.09,
    "Deskewed": 2.4,
    "Deskewed, blurred and shifted": 1.22,
    "Tangent distance": 1.1,
    "Shape context (Belongie 2002)": 0.63,
    "Image distortion model (Keysers 2007)": 0.54,
    "P2DHMDM (Keysers 2007)": 0.52,
}

# A reader's write-up of Machine Learning in Action, chapter 2: training and test error in percent.
TEXTBOOK_ERROR_PERCENTS = {
    "kNN": (0.0, 1.1),
    "Linear SVM": (2.7, 2.2),
    "RBF SVM": (4.5, 4.3),
    "Neural network": (5.0, 5.0),
}

# MNIST test labels that a crowd study did not confirm (Northcutt, Athalye and Mueller 2021).
UNCONFIRMED_TEST_ROWS = frozenset(
    (947, 1621, 1901, 2130, 2462, 2597, 2654, 3520, 3558, 5937, 6651, 6783, 8527, 9679, 9729)
)
