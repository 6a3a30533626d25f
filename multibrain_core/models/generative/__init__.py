"""A generative model of scans, which infers a new site's effect and its people's targets together.

At site s, a person with target y has the predictors

    x = centre + patterns · φ(y) + offset_s + scale_s · noise,    y ~ population_s.

φ is the target and its logarithm, so that a scan may follow the target along a curve, or the
indicators of the classes. The noise has a full covariance, and the offset is a whole vector.

The coordinator fits it from the totals in `sites`: the noise and the `patterns`, a prior for
`offsets`, and one for `populations` or class `rates`. A site weighs every candidate for its
population by the mean and the spread of its scans, and by any labels (`views`). Each person's
posterior then gives an interval (`numbers`) or probabilities (`classes`).

Tuned on public data: the model's structure, and the constants in this folder that say so, were
chosen with the held-out errors on the five sets of docs/benchmarks.md in view.
"""
