"""The models that release 0.1.0 fitted. Their files still adapt and predict as they did.

A subject's scan is reduced to a score, and at site s

    score = link(target) + offset_s + scale_s · noise,    target ~ population_s.

No constant here may change, since the stored numbers were fitted with it.
"""
