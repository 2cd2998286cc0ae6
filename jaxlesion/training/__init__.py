"""Fine-tuning one network: sampling, augmentation, the step and the loop."""
