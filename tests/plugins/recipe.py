"""A user's loss and Optax rule, and a config that holds them as functions."""

import optax

import jaxlesion

OFFSET = 100.0


def raised(logits, labels):
    return OFFSET + optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def clipped(schedule):
    return optax.chain(optax.clip(1.0), optax.adam(schedule))


def get_config():
    config = jaxlesion.load_config("demo")
    config.train.loss, config.train.optimizer = raised, clipped
    config.confidence.coverage = 0.9
    return config
