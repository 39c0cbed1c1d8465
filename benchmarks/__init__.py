"""Speed and accuracy measurements, and the plain reference models that the tests also use as oracles."""
