"""
The edges of each class
=======================

Figure 3 of Sfikas, Nikou and Galatsanos (CVPR 2008), on another photograph. The first
row has the image and its three classes. Each row below has one class's U maps: the
weights that tie a pixel's proportion to that of the next pixel. Brighter is a lower
weight, so each map shows the border of its own class. Horizontal adjacencies, on the
left, bring out vertical edges.
"""

import matplotlib.pyplot as plt
from matplotlib.colors import LogNorm
from skimage.data import camera
from skimage.transform import rescale

from sklearn_mgmm import ImageFeatures, StudentTSVGMM

photo = rescale(camera(), 0.5)
X = ImageFeatures(smooth=True).fit_transform([photo])
model = StudentTSVGMM(3, algorithm="map_em", random_state=0).fit(X)

figure, axes = plt.subplots(4, 2, figsize=(6, 11.5), layout="constrained")
axes[0, 0].imshow(photo, cmap="gray")
axes[0, 0].set_title("Image")
axes[0, 1].imshow(model.to_image(model.labels_), interpolation="nearest")
axes[0, 1].set_title("Three classes")

# The weights span five orders of magnitude; the highest ones are no edges.
norm = LogNorm(1e-4, 1e-1)
names = ["Dark", "Middle", "Bright"]
for row, name, maps in zip(axes[1:], names, model.edge_maps(), strict=True):
    for ax, direction, u in zip(row, ["horizontal", "vertical"], maps, strict=True):
        shown = ax.imshow(u, cmap="gray_r", norm=norm)
        ax.set_title(f"{name}, {direction}")
for ax in axes.flat:
    ax.set_axis_off()
figure.colorbar(shown, ax=axes[-1], location="bottom", label="u", extend="both")
plt.show()
