"""Complete scikit-learn's handwritten digits: from the top half, predict the set of inked pixels below."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score

from examples.figures import panels, save
from wellposed import StructuredPredictor

images = load_digits().data
X, Y, cut, shown = images[:, :32], images[:, 32:] > 7, 1200, 16
model = StructuredPredictor("f1", random_state=0).fit(X[:cut], Y[:cut])
bottoms = {
    "The truth": Y[cut:],
    "The best of all sets of pixels": model.predict(X[cut:]),
    "The best of the training halves": model.predict(X[cut:], candidates=Y[:cut]),
}

figure, strips = panels(1, 3, width=9, height=0.95)
for axes, (title, sets) in zip(strips, bottoms.items(), strict=True):
    digits = np.hstack([X[cut:], -16 * sets])[:shown].reshape(shown, 8, 8)
    axes.imshow(np.hstack(digits), cmap="RdGy", vmin=-20, vmax=20)
    axes.set_title(
        title if title == "The truth" else f"{title}: F1 {f1_score(Y[cut:], sets, average='samples'):.2f}"
    )
    axes.axis("off")
save(figure, "structured")
