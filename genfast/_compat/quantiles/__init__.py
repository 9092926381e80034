"""Tables as rows of normal quantiles and one-hot flags, which any generator can make.

Table models and checkpoints of formats 1 to 5 have this encoding, and so has a table that is given
a preset or a code space. It keeps no rules.
"""
