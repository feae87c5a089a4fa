from sklearn.utils.estimator_checks import parametrize_with_checks

from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor, ImportanceWeights

REPEATS = "Repeated rows fall into different folds, so cross-validation may choose another penalty than for weights."


def expected_failures(estimator):
    return (
        {} if isinstance(estimator, ImportanceWeights) else {"check_sample_weight_equivalence_on_dense_data": REPEATS}
    )


@parametrize_with_checks(
    [DoublyRobustRegressor(), DoublyRobustClassifier(), ImportanceWeights()], expected_failed_checks=expected_failures
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
