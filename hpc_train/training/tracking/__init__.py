"""TensorBoard and MLflow. A tracker that fails or hangs never holds up the training."""
