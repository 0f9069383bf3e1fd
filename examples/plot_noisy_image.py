"""
Label a noisy image
===================

Four grey levels lie one apart, under noise as large as that step. A plain mixture
labels each pixel by itself, and gets about half of them wrong. ``StudentTSVGMM``
learns how far to trust the neighbours, and finds the number of classes too.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.mixture import GaussianMixture

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom

image, truth = make_phantom(noise=1.0, random_state=3)
X = ImageFeatures().fit_transform([image])  # columns: x, y, grey level

model = StudentTSVGMM(random_state=0).fit(X)
spatial = model.to_image(model.labels_)
print(f"Found {model.n_components_} classes at {model.means_.ravel().round(2)}")

# %%
# The plain mixture is told the number of classes. Its labels are put in order of
# brightness, as ours already are.

mixture = GaussianMixture(4, random_state=0).fit(X[:, 2:])
rank = mixture.means_.ravel().argsort().argsort()
plain = rank[mixture.predict(X[:, 2:])].reshape(image.shape)

panels = {
    "Noisy image": image,
    "Truth": truth,
    f"GaussianMixture: {np.mean(plain == truth):.0%} right": plain,
    f"StudentTSVGMM: {np.mean(spatial == truth):.0%} right": spatial,
}
_, axes = plt.subplots(1, 4, figsize=(12, 3.4), layout="constrained")
for ax, (title, picture) in zip(axes, panels.items(), strict=True):
    ax.imshow(picture, cmap="gray" if picture is image else "viridis")
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
