"""`Classifier`, and what it is made of."""
