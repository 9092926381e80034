"""Tables as rows of normal quantiles and one-hot flags, which any generator can make.

Table models of formats 1 to 5 have this encoding, and so have those of format 6 that were given a
preset or a code space. It keeps no rules. A checkpoint does not hold the encoding, so the code that
learns it is kept too.
"""
