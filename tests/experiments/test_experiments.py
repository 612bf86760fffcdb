import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import train_test_split

from knncore import Comparison, Dataset, KNNClassifier, Settings, Split, evaluate, load, sweep
from knncore.experiments import browsing, explanations, neighbour_tables, preparation, walkthrough
from knncore.experiments.embedding import create_embedding_task
from knncore.experiments.statistics import compute_mcnemar_p_value, compute_wilson_interval
from tests import oracle


@pytest.fixture
def duplicated(rng):
    """Few distinct images, each with many duplicates whose labels differ."""
    images = rng.integers(0, 3, (130, 1, 2), np.uint8)
    images[rng.random(130) < 0.3] = 0
    split = Split(images, rng.integers(0, 3, 130), list(map(str, range(130))))
    return Dataset("duplicated", split, split)


@pytest.mark.parametrize("order", ["given", "reversed"])
@pytest.mark.parametrize("vote", ["majority", "distance"])
def test_leave_one_out_equals_one_fit_per_sample(duplicated, order, vote):
    images, labels = duplicated.train.images, duplicated.train.labels
    settings = Settings(order=order, vote=vote)
    curve = sweep(duplicated, settings, on="loo")
    for k in (1, 2, 7, 100):
        errors = 0
        for row in range(len(images)):
            is_other = np.arange(len(images)) != row
            model = KNNClassifier(k, order=order, vote=vote).fit(images[is_other], labels[is_other])
            errors += model.predict(images[[row]])[0] != labels[row]
        assert curve.errors[k - 1] == errors


def test_leave_one_out_excludes_a_sample_with_more_than_k_duplicates(duplicated):
    table = neighbour_tables.compute_table(duplicated, Settings(on="loo"), 3, lambda _: None)
    indices, _ = oracle.find_nearest(duplicated.train.images, duplicated.train.images, 4)
    expected = [
        [other for other in row if other != sample][:3] for sample, row in enumerate(indices)
    ]
    assert table.indices.tolist() == expected


def test_folds_equal_five_separate_fits(small):
    folds = evaluate(small, Settings(on="folds")).table.folds
    images, labels = small.train.images, small.train.labels
    rates = [
        1
        - KNNClassifier(3)
        .fit(images[~is_held_out], labels[~is_held_out])
        .score(images[is_held_out], labels[is_held_out])
        for is_held_out in (folds == fold for fold in range(5))
    ]
    curve = sweep(small, on="folds")
    assert np.bincount(folds).tolist() == [120] * 5
    assert (curve.rate[2], curve.spread[2]) == pytest.approx(
        (np.mean(rates), np.std(rates, ddof=1))
    )


@pytest.mark.parametrize("subset", ["first", "random"])
def test_the_learning_curve_equals_separate_runs(small, subset):
    settings = Settings(k=11, subset=subset, seed=4)
    curve = sweep(small, settings, over="train_size")
    expected = {n: evaluate(small, settings.but(train_size=n)).errors for n in (30, 100, 300, 600)}
    assert dict(zip(curve.values, curve.errors, strict=True)) == expected


def test_k_and_the_vote_never_search_again(small, caplog):
    caplog.set_level("INFO")
    for changes in ({}, {"k": 100}, {"vote": "rank"}, {"ties": "largest"}, {"seed": 9}):
        sweep(small, Settings(train_size=555, subset="first", **changes))
    for k in (1, 3, 5, 15):
        evaluate(small, Settings(train_size=554, k=k))
    assert caplog.text.count("Searching") == 2


def test_class_scores_equal_scikit_learns(small):
    result = evaluate(small)
    pair = small.test.labels, result.predicted
    np.testing.assert_array_equal(result.confusion(), metrics.confusion_matrix(*pair))
    expected = metrics.precision_recall_fscore_support(*pair, average=None)
    np.testing.assert_allclose(list(result.class_scores().values()), expected)


def test_filtering_and_sorting_mistakes(small):
    result = evaluate(small)
    assert len(result.filter_errors("4", "9", "order")) == result.confusion()[4, 9] > 0
    confidences = result.compute_predicted_fractions(result.filter_errors("", "", "sure")).tolist()
    assert confidences == sorted(confidences, reverse=True) and len(confidences) == result.errors


@pytest.mark.parametrize(("a", "b"), [(1, 0), (3, 12), (7, 7), (400, 460)])
def test_statistics_equal_scipys(a, b):
    test = stats.binomtest(a, a + b)
    assert compute_mcnemar_p_value(a, b) == pytest.approx(test.pvalue)
    assert compute_wilson_interval(np.array(a), a + b) == pytest.approx(
        test.proportion_ci(method="wilson")
    )


def test_verdict_distinguishes_significant_differences(small):
    baseline = evaluate(small)
    verdicts = [
        Comparison(baseline, evaluate(small, other)).verdict()
        for other in (Settings(), Settings(k=4), Settings.preset("best"))
    ]
    assert "exactly the same" in verdicts[0] and "could be chance" in verdicts[1]
    assert verdicts[2].startswith("B is better")


def test_every_disagreement_with_scikit_learn_is_a_tie(mnist):
    check = walkthrough.create_cross_check_task(
        mnist, Settings(train_size=3000, test_size=1500)
    ).get_result()
    assert check.disagreements
    assert all("are all" in entry.cause for entry in check.disagreements)


def test_mislabelled_sample_is_listed_as_doubtful(small):
    labels = small.train.labels.copy()
    row = np.flatnonzero(labels == 1)[0]
    labels[row] = 0
    data = Dataset("mislabelled", Split(small.train.images, labels, small.train.names), small.test)
    assert row in browsing.create_doubtful_labels_task(data, Settings()).get_result()
    assert row not in browsing.create_doubtful_labels_task(small, Settings()).get_result()


def test_rows_are_filtered_by_index_name_and_class(small):
    assert browsing.filter_rows(small, "test", "", " 17 ").tolist() == [17]
    assert browsing.filter_rows(small, "test", "", "TEST_19").tolist() == [19, *range(190, 200)]
    assert set(small.test.labels[browsing.filter_rows(small, "test", "7", "")]) == {7}


def test_an_explanation_shows_the_real_distances(small):
    query, others = small.test.images[0], small.train.images[:3]
    squares = (others.astype(int) - query) ** 2
    model = preparation.create_model_task(small, Settings()).get_result()
    np.testing.assert_array_equal(
        explanations.compute_distance_terms(model, query, others), squares
    )
    result = evaluate(small)
    position = result.filter_errors("", "", "sure")[0]
    query, true_label = small.test.images[position], small.test.labels[position]
    _, distances = oracle.find_nearest(
        small.train.images[small.train.labels == true_label], query[None], 1
    )
    assert (
        explanations.create_distance_decomposition_task(result, position)
        .get_result()[-1][0]
        .distance
        == distances[0, 0]
    )


def test_embedding_keeps_classes_together(small):
    embedding = create_embedding_task(small, "train", "pixels").get_result()
    rows, points = embedding.rows, embedding.points
    np.testing.assert_allclose(
        embedding.embed_samples(small.train.images[:3]), points[:3], atol=1e-4
    )
    neighbour_labels = small.train.labels[rows][
        oracle.find_nearest(points * 1000, points * 1000, 2)[0]
    ]
    assert (neighbour_labels[:, 0] == neighbour_labels[:, 1]).mean() > 0.75


def test_repeats_equal_separate_seeds(small):
    curve = sweep(small, Settings(seed=5), over="train_size", values=[50, 200], repeats=4)
    rates = np.array(
        [
            [evaluate(small, Settings(seed=s, train_size=n)).errors / 200 for n in (50, 200)]
            for s in range(5, 9)
        ]
    )
    np.testing.assert_allclose([curve.rate, curve.spread], [rates.mean(0), rates.std(0, ddof=1)])


@pytest.mark.parametrize("vote", ["majority", "distance"])
def test_cross_entropy_and_the_hardest_images(small, vote):
    model = KNNClassifier(7, vote=vote).fit(small.train.images, small.train.labels)
    true_probabilities = model.predict_proba(small.test.images)[np.arange(200), small.test.labels]
    result, expected = (
        evaluate(small, Settings(k=7, vote=vote)),
        -np.log(true_probabilities + 1e-15).mean(),
    )
    assert result.cross_entropy() == pytest.approx(expected)
    assert sweep(small, Settings(vote=vote)).cross_entropy[6] == pytest.approx(expected)
    eights = np.sort(true_probabilities[small.test.labels == 8])
    assert [entry["probability"] for entry in result.hardest(8, 3)] == pytest.approx(eights[:3])
    assert result.easiest("8", 1)[0]["probability"] == pytest.approx(eights[-1])


def test_a_split_picks_scikit_learns_rows(small):
    x, y = small.train.images, small.train.labels
    data = preparation.prepare_dataset(
        load((x, y)), Settings(split="50/25/25", seed=42, classes=[3, 2])
    )
    remainder, test = train_test_split(x[np.isin(y, (2, 3))], test_size=0.25, random_state=42)
    train, validation = train_test_split(remainder, test_size=1 / 3, random_state=42)
    for split, expected in zip(data.get_splits().values(), (train, validation, test), strict=True):
        np.testing.assert_array_equal(split.images, expected)


def test_leave_one_out_excludes_the_samples_augmented_copies(small):
    table = evaluate(small, Settings(augment="shift", on="loo")).table
    assert (table.indices % 600 != table.rows[:, None]).all() and table.indices.max() >= 600


def test_prototypes_beat_a_random_subset_and_come_from_each_folds_own_rows(small):
    settings = Settings(k=1, train_size=40, subset="prototypes")
    random = sweep(small, settings.but(subset="random"), values=[1], repeats=5)
    assert evaluate(small, settings).errors < random.errors[0] - 10
    table = evaluate(small, settings.but(on="folds")).table
    assert len(table.rows) == 600 and (table.folds[table.indices] != table.folds[:, None]).all()
