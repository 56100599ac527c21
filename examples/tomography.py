"""Reconstruct a slice from a sixth of its projections, and score it on the angles that were left out.

python -m examples.tomography [folder for the picture] [tooth_ct.npz]

The file holds a measured sinogram of a tooth, from Argonne's tomopy. Without one, a head is simulated.
"""

import sys

import numpy as np
from scipy import ndimage, sparse

from examples import figures
from examples.integral_equations import add_noise
from wellposed import solve
from wellposed.priors import Smoothness, TotalVariation

# The tooth's shadow stays within this many columns of the axis about which it turns.
REACH = 180

# Shepp and Logan's head, with Toft's contrast: density, half-axes, centre, and tilt in degrees.
ELLIPSES = [
    (1.0, 0.69, 0.92, 0, 0, 0),
    (-0.8, 0.6624, 0.874, 0, -0.0184, 0),
    (-0.2, 0.11, 0.31, 0.22, 0, -18),
    (-0.2, 0.16, 0.41, -0.22, 0, 18),
    (0.1, 0.21, 0.25, 0, 0.35, 0),
    (0.1, 0.046, 0.046, 0, 0.1, 0),
    (0.1, 0.046, 0.046, 0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
]


def phantom(size):
    """Each pixel is the mean of 3 × 3 points."""
    y, x = np.mgrid[1 : -1 : 3j * size, -1 : 1 : 3j * size]
    image = np.zeros_like(x)
    for density, width, height, right, up, tilt in ELLIPSES:
        z = (x - right + 1j * (y - up)) * np.exp(-1j * np.radians(tilt))
        image += density * (np.hypot(z.real / width, z.imag / height) <= 1)
    return image.reshape(size, 3, size, 3).mean(axis=(1, 3)).clip(0).ravel()


def projector(size, degrees):
    """Line integrals through a size × size image: `size` parallel rays for each angle, by Joseph's method."""
    middle, views = (size - 1) / 2, []
    ray, line = np.indices((size, size)).reshape(2, -1)
    for angle in np.radians(degrees):
        # A ray crosses every row of pixels, or else every column, between two pixels that share its length.
        steep = abs(np.cos(angle)) > abs(np.sin(angle))
        major, minor = (np.cos(angle), np.sin(angle)) if steep else (np.sin(angle), np.cos(angle))
        crossing = middle + (ray - middle - (line - middle) * minor) / major
        near = np.floor(crossing).astype(int) + np.array([[0], [1]])
        lengths, inside = (1 - abs(crossing - near)) / abs(major), (near >= 0) & (near < size)
        pixels = line * size + near if steep else near * size + line
        where = np.array([np.tile(ray, (2, 1))[inside], pixels[inside]], dtype=np.int32)
        views.append(sparse.csr_array((lengths[inside], tuple(where)), shape=(size, size**2)))
    return sparse.vstack(views, "csr")


def measured(path, size):
    """A sinogram of shape (angles, size) with the axis in its middle, and the angles."""
    with np.load(path) as arrays:
        sinogram, degrees = arrays["sinogram"][:, 0].astype(float), arrays["theta_degrees"]
    # A projection's centre of mass swings about the axis in a sine wave.
    centres, angles = sinogram @ np.arange(sinogram.shape[1]) / sinogram.sum(axis=1), np.radians(degrees)
    axis = np.linalg.lstsq(np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)]), centres)[
        0
    ][0]
    columns = axis + np.linspace(-REACH, REACH, 4 * size)
    centred = ndimage.map_coordinates(
        sinogram, np.meshgrid(range(len(degrees)), columns, indexing="ij"), order=1
    )
    return centred.reshape(-1, size, 4).mean(axis=2), degrees


def simulated(size):
    degrees = np.arange(0, 180, 1.5)
    return add_noise(projector(size, degrees) @ phantom(size), 0.01)[0].reshape(-1, size), degrees


def main():
    source, size = ("Measured", 160) if sys.argv[2:] else ("Simulated", 48)
    sinogram, degrees = measured(sys.argv[2], size) if sys.argv[2:] else simulated(size)
    used = np.arange(len(degrees)) % 6 == 0
    A, g = projector(size, degrees[used]), sinogram[used].ravel()
    held_out, expected = projector(size, degrees[~used]), sinogram[~used].ravel()
    print(f"{source} sinogram: {used.sum()} of {len(degrees)} angles")

    results = {
        "No prior": solve(A, g),
        "Smoothness, f ≥ 0": solve(A, g, prior=Smoothness((size, size)), bounds=(0, None)),
        "Total variation, f ≥ 0": solve(A, g, prior=TotalVariation((size, size)), bounds=(0, None)),
    }
    figure, (first, *axes) = figures.panels(4, width=2.3, height=2.75)
    first.imshow(sinogram[used], cmap="gray", extent=(0, 1, 1, 0), interpolation="nearest")
    first.set_title(f"{source} sinogram\n{used.sum()} angles")
    brightest = np.quantile(results["Total variation, f ≥ 0"].solution, 0.999)
    for ax, (name, result) in zip(axes, results.items(), strict=True):
        error = np.linalg.norm(held_out @ result.solution - expected) / np.linalg.norm(expected)
        print(f"{name}: error {error:.2%} on the other angles")
        ax.imshow(result.solution.reshape(size, size), cmap="gray", vmin=0, vmax=brightest)
        ax.set_title(f"{name}\nheld-out error {error:.1%}")
    for ax in (first, *axes):
        ax.axis("off")
    figures.save(figure, "tomography")


if __name__ == "__main__":
    main()
