"""A fit, in one direction: encode, summarise, train the generator, and calibrate decoding."""
