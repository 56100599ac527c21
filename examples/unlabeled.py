"""A few labels and many unlabelled rows: two moons, and scikit-learn's handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits, make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import train_test_split

from examples.figures import panels, save
from wellposed import KernelClassifier


def first_of_each_class(y, count):
    return np.concatenate([np.flatnonzero(y == label)[:count] for label in np.unique(y)])


figure, (*planes, curve) = panels(3)
X, y = make_moons(1000, noise=0.07, random_state=0)
known = first_of_each_class(y, 3)
for axes, others, title in zip(
    planes, (None, X), ("Six labels alone", "With the unlabelled rows"), strict=True
):
    model = KernelClassifier(random_state=0).fit(X[known], y[known], unlabeled=others)
    DecisionBoundaryDisplay.from_estimator(
        model, X, response_method="predict", eps=0.3, cmap="coolwarm", alpha=0.3, ax=axes
    )
    axes.scatter(*X.T, s=2, color="gray")
    axes.scatter(*X[known].T, c=y[known], s=50, cmap="coolwarm", edgecolors="black")
    axes.set(title=title, xticks=[], yticks=[])

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
counts = [1, 2, 5, 10]
for others, label in ((X, "with unlabelled digits"), (None, "labels alone")):
    samples = (first_of_each_class(y, count) for count in counts)
    models = (KernelClassifier(random_state=0).fit(X[rows], y[rows], unlabeled=others) for rows in samples)
    curve.plot(counts, [model.score(X_new, y_new) for model in models], "o-", label=label)
curve.set(title="New handwritten digits", xlabel="Labels for each digit", ylabel="Accuracy", xticks=counts)
curve.legend(frameon=False)
save(figure, "unlabeled")
