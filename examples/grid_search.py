"""Choose the vocabulary's size and the SVM's cost with scikit-learn, with folds by patient."""

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from pcle_torch import DenseSIFT, Vocabulary

# Simulated images: twelve patients with two each, of fine or coarse grain. Use your own here.
rng = np.random.default_rng(0)
patients = np.arange(24) // 2
labels = np.array(["fine", "coarse"])[patients % 2]
grain = {"fine": 1, "coarse": 4}
images = [gaussian_filter(rng.random((96, rng.integers(96, 128))), grain[own]) for own in labels]

# Describing learns nothing, so it is done once. The images differ in size, and so in descriptors.
sift = DenseSIFT(radius=16, step=8)
described = [sift(image[None, None]) for image in images]
descriptors = [out.descriptors[out.valid] for out in described]

# Each fold learns its words from its training patients alone.
model = Pipeline([("words", Vocabulary()), ("svm", SVC())])
search = GridSearchCV(model, {"words__count": [8, 32], "svm__C": [1, 10]}, cv=GroupKFold(3))
search.fit(descriptors, labels, groups=patients, words__patients=patients)
print(f"Best: {search.best_params_}, with an accuracy of {search.best_score_:.2f} in the search")
