"""Convolution of arrays with one even kernel, by FFT."""

from scipy import fft

from mercer.engine.threads import own_threads
from mercer.inputs import Array


class Convolution:
    """Circular convolution with a kernel of real `spectrum` and `periods`, on arrays padded with zeros."""

    def __init__(self, spectrum: Array, periods: tuple[int, ...]) -> None:
        self._spectrum, self._periods = spectrum, periods

    def __call__(self, arrays: Array) -> Array:
        """Convolve the trailing axes. Going axis by axis skips the rows that hold only padding."""
        periods, leading = self._periods, range(-len(self._periods), -1)
        with own_threads() as workers:
            waves = fft.rfft(arrays, periods[-1], workers=workers)
            for axis in reversed(leading):
                waves = fft.fft(waves, periods[axis], axis, overwrite_x=True, workers=workers)
            waves *= self._spectrum
            for axis in leading:
                waves = fft.ifft(waves, axis=axis, overwrite_x=True, workers=workers)
                waves = waves[(..., slice(arrays.shape[axis]), *[slice(None)] * (-1 - axis))]
            return fft.irfft(waves, periods[-1], workers=workers)[..., : arrays.shape[-1]]
