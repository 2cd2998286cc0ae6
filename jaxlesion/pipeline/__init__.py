"""The stages, the workdir, the saved model, and the config's defaults and checks."""
