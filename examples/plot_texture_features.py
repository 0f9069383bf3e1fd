"""
Texture tells apart what grey level cannot
==========================================

Three patches have the same mean and spread of grey. A mixture of grey levels cannot
find them, but their Blobworld contrast and anisotropy differ.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

from sklearn_mgmm import ImageFeatures, MixtureSegmenter, StudentTSVGMM
from sklearn_mgmm.plot import plot_regions

rng = np.random.default_rng(0)
fine, coarse, grained = (
    patch / patch.std()
    for patch in (
        gaussian_filter(rng.normal(size=(160, 160)), sigma)
        for sigma in (0.5, 1.1, (0.8, 6))
    )
)
y, x = np.indices(fine.shape)
image = np.where(np.hypot(x - 80, y - 80) < 45, grained, np.where(x < 80, fine, coarse))
image = 0.5 + 0.12 * image

features = ImageFeatures(texture=["contrast", "anisotropy"], smooth=True)
planes = features.fit_transform([image]).reshape(*image.shape, -1)

_, axes = plt.subplots(1, 5, figsize=(13, 3), layout="constrained")
shown = {"Image": image, "Contrast": planes[..., -2], "Anisotropy": planes[..., -1]}
for ax, (title, plane) in zip(axes[:3], shown.items(), strict=True):
    ax.imshow(plane, cmap="gray")
    ax.set(title=title, xticks=[], yticks=[])

choices = {"Classes of grey": ImageFeatures(), "Classes of texture": features}
for ax, (title, choice) in zip(axes[3:], choices.items(), strict=True):
    segmenter = MixtureSegmenter(StudentTSVGMM(3, random_state=0), choice)
    plot_regions(image, segmenter.predict([image])[0], borders=False, ax=ax)
    ax.set_title(title)
plt.show()
