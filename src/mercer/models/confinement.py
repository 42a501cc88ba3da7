"""Keep a trend's covariates out of a kernel that names no columns."""

from dataclasses import replace

from mercer.kernels import Globe, Gneiting, Kernel, Nonstationary, Power, Product, Sum


def confined(kernel: Kernel, columns: list[str]) -> Kernel:
    """The kernel, with each part that names no columns acting on these."""
    if isinstance(kernel, Sum | Product | Power):
        return kernel.with_parts([confined(part, columns) for part in kernel.parts])
    if isinstance(kernel, Gneiting):
        time = columns[-1] if kernel.modifier.columns is None else kernel.modifier.columns
        time = columns[time] if isinstance(time, int) else time
        space = confined(kernel.base, [name for name in columns if name != time])
        return kernel.with_parts([space, replace(kernel.modifier, columns=time)])
    if isinstance(kernel, Nonstationary):
        return kernel.with_parts([confined(kernel.base, columns), kernel.modifier])
    if isinstance(kernel, Globe):  # which finds its own two
        return kernel
    return kernel.map_readers(lambda leaf: replace(leaf, columns=columns) if leaf.columns is None else leaf)
