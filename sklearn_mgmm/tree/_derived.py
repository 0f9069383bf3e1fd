"""Models and regressions that follow from a fitted tree without another fit."""

from numbers import Integral, Real
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Bunch, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._gaussian._density import posterior
from sklearn_mgmm._gaussian._moments import ROUNDING
from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm._validation import column_indices, plain_array
from sklearn_mgmm.tree._mixture import LeafMixture
from sklearn_mgmm.tree._nodes import cut_tree, with_leaves

# A regression holds this many responsibilities or slopes at a time.
_BLOCK_VALUES = 2**21


class DerivedModels(LeafMixture):
    """The cutting, marginal, regression and mapping methods of ``MGMMTree``."""

    split_penalty: float
    max_depth: int | None
    max_leaf_nodes: int | None
    measurement_variance: ArrayLike | None
    measurement_variance_: Array
    n_iter_: int
    converged_: bool

    def _names(self) -> Array | None:
        return getattr(self, "feature_names_in_", None)

    def _derive(
        self, tree: Bunch, constant: Array, variance: Array, names: Array | None
    ) -> Self:
        """Return a fitted model. It has no ``labels_``, as it has seen no rows."""
        model = clone(self)
        model._set_tree(tree, constant.copy())
        model.measurement_variance_ = variance.copy()
        if np.ndim(np.asarray(self.measurement_variance)):
            model.measurement_variance = variance.copy()
        model.n_features_in_ = len(constant)
        model.n_iter_, model.converged_ = self.n_iter_, self.converged_
        if names is not None:
            model.feature_names_in_ = names.copy()
        return model

    def _indices(self, columns: ArrayLike, argument: str) -> Array:
        check_is_fitted(self)
        return column_indices(columns, self.n_features_in_, self._names(), argument)

    def cut(
        self,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        split_penalty: float | None = None,
    ) -> Self:
        """Return a coarser model, whose leaves are nodes of this tree.

        Parameters
        ----------
        max_depth : int, optional
            The greatest depth of a leaf. The root has depth 0.
        max_leaf_nodes : int, optional
            The most leaves. The splits that pay best are kept.
        split_penalty : float, optional
            A λ at least as large as the fitted one.

        Returns
        -------
        model : MGMMTree
            A fitted model without ``labels_``. This one is not changed.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from sklearn_mgmm import MGMMTree
        >>> X, _ = make_blobs(2000, centers=5, cluster_std=0.3, random_state=0)
        >>> model = MGMMTree(random_state=0).fit(X)
        >>> model.n_components_, model.cut(max_leaf_nodes=3).n_components_
        (5, 3)
        """
        check_is_fitted(self)
        limits: dict[str, float] = {}
        for name, value, kind, least in [
            ("max_depth", max_depth, Integral, 0),
            ("max_leaf_nodes", max_leaf_nodes, Integral, 1),
            ("split_penalty", split_penalty, Real, self.split_penalty),
        ]:
            if value is not None:
                limits[name] = check_scalar(value, name, kind, min_val=least)
        for name in limits.keys() - {"split_penalty"}:  # A cut cannot lift a limit.
            if (fitted := getattr(self, name)) is not None:
                limits[name] = min(limits[name], fitted)
        penalty = limits.get("split_penalty", self.split_penalty)
        if not np.isfinite(penalty):
            raise ValueError(f"split_penalty must be finite, got {penalty}.")
        tree = cut_tree(self.tree_, penalty, max_depth, max_leaf_nodes)
        return self._derive(
            tree, self.constant_columns_, self.measurement_variance_, self._names()
        ).set_params(**limits)

    def marginal(self, columns: ArrayLike) -> Self:
        """Return the model of some columns, with the others integrated out.

        Parameters
        ----------
        columns : list of int or str
            The columns to keep, in the order wanted.

        Returns
        -------
        model : MGMMTree
            A fitted model with the same leaves, without ``labels_``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_mgmm import MGMMTree
        >>> MGMMTree(random_state=0).fit(load_iris().data).marginal([2]).n_features_in_
        1
        """
        keep, names = self._indices(columns, "columns"), self._names()
        return self._derive(
            with_leaves(self.tree_, self._leaves().marginal(keep)),
            self.constant_columns_[keep],
            self.measurement_variance_[keep],
            None if names is None else names[keep],
        )

    def affine(self, matrix: ArrayLike, offset: ArrayLike = 0.0) -> Self:
        """Return the model of ``matrix @ x + offset`` (Wilson's Theorem 2).

        Parameters
        ----------
        matrix : array-like of shape ([n_components,] n_outputs, n_features)
            One linear map, or one for each leaf. Its rows must be independent.
        offset : float or array-like of shape ([n_components,] n_outputs), default=0
            The shift that follows.

        Returns
        -------
        model : MGMMTree
            A fitted model of ``n_outputs`` unnamed columns, without ``labels_``.

        Examples
        --------
        >>> from sklearn_mgmm import MGMMTree
        >>> model = MGMMTree(max_leaf_nodes=1).fit([[0.0], [1.0], [2.0]])
        >>> model.affine([[10]], 5).means_.round(6)
        array([[15.]])
        """
        leaves, varying = self._density()
        n_leaves, n_features = leaves.means.shape
        maps = check_array(matrix, allow_nd=True, dtype=np.float64, input_name="matrix")
        shift = check_array(
            np.atleast_2d(offset), dtype=np.float64, input_name="offset"
        )
        n_outputs = maps.shape[-2]
        if (
            maps.shape[-1] != n_features
            or maps.shape[:-2] not in [(), (n_leaves,)]
            or shift.shape not in [(1, 1), (1, n_outputs), (n_leaves, n_outputs)]
        ):
            raise ValueError(
                f"matrix has shape {maps.shape} and offset {np.shape(offset)}, "
                f"which do not fit {n_leaves} leaves of {n_features} columns."
            )
        maps = np.broadcast_to(maps, (n_leaves, n_outputs, n_features))
        mapped = leaves.affine(maps, shift)
        constant = ~maps[..., varying].any(axis=(0, 2)) & (np.ptp(mapped.means, 0) == 0)
        spread = np.sqrt(np.diagonal(self.tree_.covariance[0]))
        _check_rank((maps * spread)[:, ~constant][..., varying])
        mapped.covariances[:, constant] = mapped.covariances[:, :, constant] = 0
        mapped.covariances[:, constant, constant] = ROUNDING
        variance = leaves.weights @ (maps**2 @ self.measurement_variance_)
        return self._derive(with_leaves(self.tree_, mapped), constant, variance, None)

    def regression(self, inputs: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
        """Return each leaf's linear regression of some columns on others.

        Parameters
        ----------
        inputs, targets : list of int or str
            Two sets of columns with none in common.

        Returns
        -------
        coef : ndarray of shape (n_components, n_targets, n_inputs)
            The slopes.
        intercept : ndarray of shape (n_components, n_targets)
            Leaf k predicts ``coef[k] @ x + intercept[k]``.
        """
        given, wanted = (
            self._indices(inputs, "inputs"),
            self._indices(targets, "targets"),
        )
        if np.isin(given, wanted).any():
            raise ValueError(f"inputs {inputs!r} and targets {targets!r} overlap.")
        return self._leaves().regression(given, wanted)

    def regress(
        self,
        X: ArrayLike,
        inputs: ArrayLike,
        targets: ArrayLike,
        *,
        given: Literal["inputs", "row"] = "inputs",
    ) -> Array:
        """Predict some columns from others (Wilson's eq. 30).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, n_inputs)
            Whole rows. With ``given="inputs"``, the input columns alone will do.
        inputs, targets : list of int or str
            Two sets of columns with none in common.
        given : {"inputs", "row"}, default="inputs"
            ``"inputs"`` blends the leaves' regressions by their probability given the
            inputs: the conditional mean. ``"row"`` takes the leaf that is most
            probable given the whole row, which keeps edges but has seen the targets.

        Returns
        -------
        prediction : ndarray of shape (n_samples, n_targets)
            The estimated targets.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn_mgmm import MGMMTree
        >>> x = np.linspace(-1, 1, 2000)
        >>> model = MGMMTree(random_state=0).fit(np.column_stack([x, abs(x)]))
        >>> model.regress([[-0.5], [0.8]], inputs=[0], targets=[1]).round(2)
        array([[0.5],
               [0.8]])
        """
        if given not in ("inputs", "row"):
            raise ValueError(f"given must be 'inputs' or 'row', got {given!r}.")
        coef, intercept = self.regression(inputs, targets)
        columns, partial = self._indices(inputs, "inputs"), self.marginal(inputs)
        whole = given == "row" or np.shape(X)[1:] != columns.shape
        rows = validate_data(self if whole else partial, plain_array(X), reset=False)
        # Centring keeps the blend accurate for columns with a large offset.
        center = partial.tree_.mean[0]
        lines = np.dstack([coef, intercept + coef @ center])
        leaves, varying = partial._density()
        labels = self._labels(rows) if given == "row" else None

        prediction = np.empty((len(rows), coef.shape[1]))
        for block in blocks(len(rows), _BLOCK_VALUES // max(len(coef), lines[0].size)):
            x = rows[block][:, columns] if whole else rows[block]
            if labels is None:
                proba = posterior(x, leaves, self.n_jobs, varying, proba=True)[1]
                line = np.tensordot(proba, lines, axes=1)
            else:
                line = lines[labels[block]]
            slope = np.einsum("nti,ni->nt", line[..., :-1], x - center)
            prediction[block] = slope + line[..., -1]
        return prediction


def _check_rank(maps: Array) -> None:
    """Refuse maps that flatten a Gaussian, which then has no density."""
    norms = np.linalg.norm(maps, axis=2, keepdims=True)
    if maps.shape[1] and (
        not norms.all()
        or (np.linalg.matrix_rank(maps / norms, 1e-7) < maps.shape[1]).any()
    ):
        raise ValueError(
            "The rows of matrix are dependent, so the result has no density."
        )
