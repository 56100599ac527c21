"""Three descriptions of scikit-learn's handwritten digits, fitted to two thirds and shown on the rest."""

from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from examples.figures import panels, save
from wellposed import KernelFeatures, KernelPCA, SpectralEmbedding

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), test_size=1 / 3, random_state=0)
figure, (*maps, accuracy) = panels(3)

for axes, kind in zip(maps, (KernelPCA, SpectralEmbedding), strict=True):
    points = kind(2, random_state=0).fit(X).transform(X_new)
    for digit in range(10):
        axes.scatter(*points[y_new == digit].T, marker=f"${digit}$", s=22, linewidths=0.3)
    axes.set(title=f"{kind.__name__} of new digits", xticks=[], yticks=[])

counts = [32, 64, 128, 256, 512]
for method in ("nystrom", "random"):
    maps = (KernelFeatures(n_components=count, method=method, random_state=0) for count in counts)
    scores = [make_pipeline(each, RidgeClassifier(1e-3)).fit(X, y).score(X_new, y_new) for each in maps]
    accuracy.semilogx(counts, scores, "o-", base=2, label=f'method="{method}"')
accuracy.axhline(
    RidgeClassifier().fit(X, y).score(X_new, y_new), color="gray", ls="--", label="the 64 pixels"
)
accuracy.set(title="A linear classifier on KernelFeatures", xlabel="Features", ylabel="Accuracy")
accuracy.legend(frameon=False, loc="lower right")
save(figure, "embeddings")
