"""How a `kernel-matching` model that 0.1.0 stored adapts to a site. No new model is made so.

Each row of M lies on the simplex, and a labelled subject's within its class. With f a kernel
predictor of the prototypes' classes, and L_s and L_t the Laplacians of the two neighbour graphs,
the site lowers

    ‖f − y‖² + β‖f‖² + γ f'L_s f + γ (Mf)'L_t(Mf) + Σ M_ij M_kl (K_t[i, k] − s K_s[j, l])²

over f and M in turn. An entropy term keeps M soft.
"""

import numpy as np
from scipy.special import softmax

from multibrain_core.data.kernels import NEGLIGIBLE, KernelMap, laplacian
from multibrain_core.values import Array, Value

RIDGE = 1e-4
"""β."""
SMOOTHING = 0.1
"""γ."""
HARDNESS = 1.5
"""The spread of the logits that the kernels give a row of M, which sets the entropy's weight."""
LABELLED_SHARE = 0.5
"""In the kernels' match the labelled subjects together have this weight, and everyone the rest."""
TURNS = 8


class SoftKernel(Value):
    """The low-rank kernel of one source's prototypes, as 0.1.0 stored it."""

    shares: Array
    """Of the source's people, behind each prototype."""
    classes: Array
    factor: Array
    """Z, with K_s = ZZ'. The predictor is f = Za + b."""
    roughness: Array
    """Z'L_sZ over the number of prototypes."""

    def classify(self, kernel: KernelMap, rows: Array, given: Array) -> Array:
        """Mf for each set of labels: (sets, subjects, classes)."""
        graph = kernel.graph(rows)
        matching = self.match(kernel(rows), graph, given)
        return matching @ self.predictor(matching, graph)

    def predictor(self, matching: Array, graph: Array) -> Array:
        """The best predictor f, given the matching M: (..., prototypes, classes)."""
        matched, weighted = matching @ self.factor, self.factor.T * self.shares
        roughness = self.roughness + matched.mT @ (laplacian(graph) @ matched) / len(graph)
        normal = weighted @ self.factor + RIDGE * np.eye(len(weighted)) + SMOOTHING * roughness
        slopes = np.linalg.solve(normal, weighted @ self.classes)
        return self.factor @ slopes + self.shares @ self.classes

    def gains(self, matching: Array, components: Array, weights: Array) -> Array:
        """How far the kernels' mismatch falls with each entry of M, up to a factor and row terms.

        K_t is the Gram matrix of `components` without its diagonal, so that nobody's match
        confirms itself. `weights` (..., subjects, 1) add up to 1, and centre K_s.
        """
        shares = np.sum(weights * matching, axis=-2, keepdims=True)
        factor = self.factor - shares @ self.factor
        matched = weights * (matching @ factor)
        pulls = components @ (components.T @ matched)
        pulls -= np.sum(components**2, axis=1, keepdims=True) * matched
        covariance = factor.mT * shares @ factor
        hsic = np.sum(matched * pulls, axis=(-2, -1), keepdims=True)
        norm = np.sum(covariance**2, axis=(-2, -1), keepdims=True)
        scale = np.maximum(hsic, 0) / (norm + NEGLIGIBLE**2)
        return (
            2 * pulls @ factor.mT
            - scale * np.sum(factor @ covariance * factor, axis=-1)[..., None, :]
        )

    def match(self, components: Array, graph: Array, given: Array) -> Array:
        """The matching M for each set of labels.

        `given` is (sets, subjects, classes), and zero for a subject without a label.
        """
        labelled = given.sum(axis=2, keepdims=True)
        prior = np.where(given @ self.classes.T < labelled, -np.inf, np.log(self.shares))
        matching = softmax(prior, axis=2)
        # At first only the labelled subjects have a match to go by.
        weights = theirs = labelled / labelled.sum(axis=1, keepdims=True)
        for _ in range(TURNS):
            f = self.predictor(matching, graph)
            agreement = 2 * (graph @ (matching @ f)) @ f.mT
            agreement -= graph.sum(axis=1)[:, None] * np.sum(f**2, axis=2)[:, None]
            gains = self.gains(matching, components, weights)
            gains -= (gains @ self.shares)[..., None]
            spread = np.sqrt(np.mean(gains**2 @ self.shares, axis=1))[:, None, None]
            matching = softmax(prior + HARDNESS * gains / (spread + NEGLIGIBLE) + agreement, axis=2)
            weights = LABELLED_SHARE * theirs + (1 - LABELLED_SHARE) / len(graph)
        return matching
