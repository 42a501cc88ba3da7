"""Every estimator, function and command at several sizes, beside its fastest peer."""
