import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score, learning_curve
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.utils.estimator_checks import check_estimator

from knncore import InputError, KNNClassifier, Settings, evaluate, load
from knncore.settings import OPTIONS


@pytest.mark.parametrize(("vote", "weights"), [("majority", "uniform"), ("distance", "distance")])
def test_agrees_with_scikit_learn(small, vote, weights):
    train, test = (split.images.reshape(len(split), -1) for split in (small.train, small.test))
    classifier = KNNClassifier(5, vote=vote, ties="smallest").fit(train, small.train.labels)
    reference = KNeighborsClassifier(5, weights=weights).fit(train * 1.0, small.train.labels)
    np.testing.assert_array_equal(classifier.predict(test), reference.predict(test))
    np.testing.assert_allclose(classifier.predict_proba(test), reference.predict_proba(test))
    np.testing.assert_allclose(classifier.kneighbors(test), reference.kneighbors(test))
    assert classifier.score(test, small.test.labels) == reference.score(test, small.test.labels)


@pytest.mark.parametrize("metric", OPTIONS["metric"].choices)
@pytest.mark.parametrize("features", OPTIONS["features"].choices)
def test_single_batch_and_evaluated_predictions_agree(small, features, metric):
    settings = Settings(k=4, features=features, metric=metric, vote="distance", order="shuffled")
    model = KNNClassifier(
        **{name: getattr(settings, name) for name in KNNClassifier().get_params()}
    ).fit(small.train.images, small.train.labels)
    batch = model.predict(small.test.images)
    assert [model.predict(image[None])[0] for image in small.test.images[:30]] == list(batch[:30])
    np.testing.assert_array_equal(evaluate(small, settings).predicted, batch)
    assert (batch == small.test.labels).mean() > (0.1 if metric == "chebyshev" else 0.6)


def test_training_order_breaks_distance_ties():
    for order, expected in (("given", "cat"), ("reversed", "dog")):
        model = KNNClassifier(1, order=order).fit([[0], [2]], ["cat", "dog"])
        assert model.predict([[1]]).tolist() == [expected]
        assert model.kneighbors([[2]]).indices.tolist() == [[1]]


def test_the_caller_may_reuse_their_array():
    train = np.array([[0], [9]], np.uint8)
    model = KNNClassifier(1).fit(train, [0, 9])
    train[:] = train[::-1].copy()
    assert model.predict([[8]]).tolist() == [9]


def test_arguments_have_scikit_learns_names():
    model = KNNClassifier(1).fit(X=[[0], [9]], y=[0, 1])
    assert model.predict(X=[[8]]).tolist() == [1] and model.score(X=[[8]], y=[1]) == 1
    assert model.predict_proba(X=[[8]]).tolist() == [[0, 1]]
    assert model.kneighbors(X=[[8]]).indices.tolist() == [[1]]


@pytest.mark.parametrize("k", [-1, 0, 1.5, "3", None, True])
def test_fit_refuses_an_invalid_k(k):
    with pytest.raises(InputError, match="k must be a whole number"):
        KNNClassifier(k).fit([[0], [9]], [0, 1])


def test_invalid_use_raises_a_specific_error():
    with pytest.raises(InputError, match="Call fit first"):
        KNNClassifier().predict([[1]])
    with pytest.raises(InputError, match="need 3 labels"):
        KNNClassifier().fit([[1], [2], [3]], [1, 2])
    with pytest.raises(InputError, match="vote must be one of"):
        KNNClassifier(vote="loudest").fit([[1]], [1])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks():
    results = check_estimator(KNNClassifier())
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.fixture(scope="module")
def arrays(small):
    return small.train.images.reshape(600, -1) / 255, small.train.labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_in_scikit_learns_tools(arrays):
    x, y = arrays
    classifier, reference = KNNClassifier(ties="smallest"), KNeighborsClassifier(3)
    for tool in (
        lambda model: cross_val_score(make_pipeline(StandardScaler(), model), x, y[:, None]),
        lambda model: learning_curve(clone(model), x, y, train_sizes=[50, 200])[2],
    ):
        np.testing.assert_array_equal(tool(classifier), tool(reference))
    grid_search = GridSearchCV(classifier, {"k": [1, 4], "vote": ["majority", "distance"]}).fit(
        x, y
    )
    peer = GridSearchCV(reference, {"n_neighbors": [1, 4], "weights": ["uniform", "distance"]})
    assert grid_search.best_score_ == peer.fit(x, y).best_score_


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"features": "standardised"}, StandardScaler()),
        ({"reduce": "pca", "dimensions": 20}, PCA(20, svd_solver="full")),
        ({"reduce": "random", "seed": 7}, GaussianRandomProjection(50, random_state=7)),
    ],
)
def test_fitted_steps_equal_scikit_learns_in_every_fold(small, arrays, options, step):
    x, y = arrays
    settings = Settings(ties="smallest", on="folds", folds=3, **options)
    result = evaluate(small, settings)
    for fold in range(3):
        is_held_out = result.table.folds == fold
        peer = make_pipeline(step, KNeighborsClassifier(3)).fit(
            255 * x[~is_held_out], y[~is_held_out]
        )
        np.testing.assert_array_equal(
            result.predicted[is_held_out], peer.predict(255 * x[is_held_out])
        )


def test_leave_one_out_fits_preprocessing_without_the_scored_sample(rng):
    x, y = rng.lognormal(size=(60, 5), sigma=2), np.arange(60) % 3
    peer = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
    training_masks = (np.arange(60) != row for row in range(60))
    expected = [peer.fit(x[mask], y[mask]).predict(x[~mask])[0] for mask in training_masks]
    settings = Settings(k=1, split="all", on="loo", features="standardised")
    assert evaluate(load((x, y)), settings).predicted.tolist() == expected


def test_a_change_after_fit_is_never_ignored(arrays):
    x, y = arrays[0].copy(), arrays[1]
    model = KNNClassifier(1).fit(x, y)
    model.k = 50
    np.testing.assert_array_equal(model.predict(x), KNNClassifier(50).fit(x, y).predict(x))
    assert pickle.loads(pickle.dumps(model)).score(x, y) == model.score(x, y) < 1
    with pytest.raises(InputError, match="metric changed after fit"):
        model.set_params(metric="cosine").predict(x)


def test_repr_is_a_short_summary(small):
    result = evaluate(small)
    assert all(len(repr(value)) < 150 for value in (small, small.train, result, result.settings))
    assert f"{result.errors} errors in 200" in repr(result)


def test_a_preset_for_another_dataset_is_refused(mnist):
    with pytest.raises(InputError, match="for the dataset digits, but mnist"):
        evaluate(mnist, Settings.preset("textbook"))
