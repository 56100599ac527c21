"""Undo a blur that is known only as a function, stopping at the noise level."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator

from examples import figures
from examples.integral_equations import add_noise
from wellposed import solve

SIZE = 200


def chart():
    """A star of spokes, rings that narrow outwards, and bars of three widths."""
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    left, right = (x + 0.48) + 1j * (y + 0.35), (x - 0.48) + 1j * (y + 0.35)
    star = (abs(left) < 0.43) & (np.sin(14 * np.angle(left)) > 0)
    rings = (abs(right) < 0.43) & (np.sin(110 * abs(right) ** 2) > 0)
    frequency = np.select([x < -0.3, x < 0.3], [35, 55], 75)
    bars = (abs(y - 0.55) < 0.25) & (abs(x) < 0.9) & (np.sin(x * frequency) > 0)
    return (star | rings | bars).astype(float).ravel()


def blur(image):
    return gaussian_filter(image.reshape(SIZE, SIZE), 3, mode="constant").ravel()


def main():
    A = LinearOperator((SIZE**2, SIZE**2), matvec=blur, rmatvec=blur)  # This blur is its own adjoint.
    f = chart()
    g, noise_level = add_noise(A @ f, 0.01)
    stopped, too_long = solve(A, g, noise_level=noise_level), solve(A, g, max_iter=1000)

    images = {"Original": f, "Blurred, 1% noise": g}
    images |= {f"CG, stopped at t = {stopped.n_iter}": stopped.solution, "CG, t = 1000": too_long.solution}
    figure, axes = figures.panels(4, width=2.3, height=2.85)
    for ax, (title, image) in zip(axes, images.items(), strict=True):
        error = np.linalg.norm(image - f) / np.linalg.norm(f)
        ax.imshow(image.reshape(SIZE, SIZE), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        ax.set_title(f"{title}\nerror {error:.2f}")
        ax.axis("off")
    figures.save(figure, "deblurring")


if __name__ == "__main__":
    main()
