"""From samples to vectors: image operations, features, augmentation and reduction."""
