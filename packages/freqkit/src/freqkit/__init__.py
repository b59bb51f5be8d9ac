"""The infrastructure of all tasks: images, data loading, training, model directories, metrics and reports."""
