from sklearn.utils.estimator_checks import parametrize_with_checks

from wellposed import KernelClassifier, KernelRegressor


@parametrize_with_checks([KernelRegressor(), KernelClassifier()])
def test_scikit_learns_contract(estimator, check):
    check(estimator)
