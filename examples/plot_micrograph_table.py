"""
A micrograph, from file to table
================================

A section of colon is stained brown where its glands hold a protein, and its nuclei are
stained blue. A few dots say which is which, and the table gives the area of each. With
the dots saved as an image, the command line does the same::

    sklearn-mgmm segment ihc.png --seeds dots.png --classes auto --table --out results

The image comes with scikit-image, from the Center for Microscopy And Molecular Imaging.
"""

from importlib.resources import files
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from skimage.draw import disk
from skimage.measure import regionprops

from sklearn_mgmm import MixtureSegmenter, StudentTSVGMM, io

source = io.read_file(files("skimage.data") / "ihc.png")
dots = {  # A radius, and (row, column) of each centre.
    "gland": (25, [(90, 60), (120, 390), (380, 310), (420, 110)]),
    "nucleus": (3, [(273, 243), (307, 442), (427, 211), (491, 240)]),
    "background": (9, [(330, 15), (170, 365), (440, 450), (310, 205)]),
}
seeds = np.full(source.shape, -1)
for label, (radius, centers) in enumerate(dots.values()):
    for center in centers:
        seeds[disk(center, radius)] = label

segmenter = MixtureSegmenter(StudentTSVGMM(random_state=0), start_label=1)
(labels,) = segmenter.fit_predict([source.image], seeds=[seeds])

with TemporaryDirectory() as folder:
    io.write_labels(f"{folder}/ihc.labels.png", labels, like=source)

# %%
# Labels from 1 suit ``regionprops``, which takes 0 for background. A calibrated TIFF or
# NIfTI file has a ``spacing``, and then the areas are in its ``unit``.

classes = regionprops(labels, source.image, spacing=source.spacing or None)
print("class         area   share   mean colour")
for name, each in zip(dots, classes, strict=True):
    share, color = each.num_pixels / labels.size, each.intensity_mean.round()
    print(f"{name:10} {each.area:7.0f} {share:7.1%}   {color}")

colors = np.array([each.intensity_mean for each in classes]) / 255
_, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
left.imshow(source.image)
left.imshow(np.ma.masked_less(seeds, 0), cmap="brg")
middle.imshow(colors[labels - 1])
for ax, title in [
    (left, "Micrograph and seeds"),
    (middle, "Classes in their mean colours"),
]:
    ax.set_title(title)
    ax.set_axis_off()
right.bar(list(dots), [each.area for each in classes], color=colors, edgecolor="k")
right.set(ylabel="Area in pixels")
plt.show()
