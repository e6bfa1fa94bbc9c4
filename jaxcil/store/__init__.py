"""What is kept on disk: snapshots of models and of training, and the feature cache."""
