"""
Read a page under uneven light
==============================

The paper on the left is as dark as the ink on the right, so no one threshold separates
them. ``StudentTSVGMM`` fits the light together with the classes. The fitted field can
be viewed, and divided out.
"""

import matplotlib.pyplot as plt
from skimage.data import page
from skimage.filters import threshold_otsu

from sklearn_mgmm import ImageFeatures, StudentTSVGMM

image = page()
X = ImageFeatures().fit_transform([image])
model = StudentTSVGMM(random_state=0).fit(X)
print(f"{model.n_components_} classes, under shading of degree {model.shading_}")

paper = model.shading_map()[..., 0]  # the brightest class's mean at each position
evened = model.to_image(X[:, 2]) / paper

panels = {
    "Image": image,
    "Otsu's threshold": image > threshold_otsu(image),
    "Fitted light": paper,
    "Image divided by the light": evened.clip(max=1),
    "Probability of paper": model.to_image(model.predict_proba(X)[:, 1]),
    "StudentTSVGMM": model.to_image(model.labels_),
}
_, axes = plt.subplots(3, 2, figsize=(9, 7.4), layout="constrained")
for ax, (title, picture) in zip(axes.flat, panels.items(), strict=True):
    ax.imshow(picture, cmap="gray", vmin=0)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
