"""A run, stage by stage: plan, localize, train, fit the methods, calibrate, evaluate, publish."""
