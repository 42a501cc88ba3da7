"""Each turns the data and a side's result into one figure of accuracy, which the table names after it."""

import numpy as np


def rmse(data, predicted):
    """Of means, or of a pair of means and sds."""
    mean = predicted[0] if isinstance(predicted, tuple) else predicted
    return np.sqrt(np.mean((np.ravel(mean) - data.y_test) ** 2))


def error_rate(data, predicted):
    return np.mean(predicted != data.y_test)


def log_loss(data, chances):
    return -np.mean(np.log(chances[np.arange(len(chances)), data.y_test]))


def rms_of_result(data, result):
    """For work that has one right answer, where the sides should agree."""
    return np.sqrt(np.mean(np.square(np.asarray(result, float))))


def p_value(data, result):
    return result
