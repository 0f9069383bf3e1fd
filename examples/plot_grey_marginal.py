"""
A histogram from a thousand pixels
==================================

After Figure 6 of Wilson (2000). A tree is fitted to (x, y, grey) of a 32 × 32 copy of
an image. Integrating out position leaves a density of grey levels that is smoother than
the copy's histogram, and close to that of the whole image.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import camera

from sklearn_mgmm import ImageFeatures, MGMMTree

image = camera()
small = image[8::16, 8::16]
model = MGMMTree(random_state=0).fit(ImageFeatures().fit_transform([small]))
levels = np.arange(256)
density = np.exp(model.marginal([2]).score_samples(levels[:, None]))

_, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
for ax, pixels in zip(axes, [small, image], strict=True):
    ax.hist(
        pixels.ravel(),
        np.arange(257) - 0.5,
        density=True,
        color="0.7",
        label="histogram",
    )
    ax.plot(levels, density, label=f"marginal of {model.n_components_} leaves")
    ax.set(title=f"{len(pixels)} × {len(pixels)} pixels", xlabel="grey level")
axes[0].set_ylabel("density")
axes[1].legend()
plt.show()
